"""The data types that the whole package shares."""

from .classes import Classes
from .detections import Detections

__all__ = ["Classes", "Detections"]
