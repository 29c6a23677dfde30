"""A config is loaded, resolved once, and then only read."""

from .autoconfig import Splits
from .defaults import auto, default
from .loading import load_config
from .resolving import resolve

__all__ = ["Splits", "auto", "default", "load_config", "resolve"]
