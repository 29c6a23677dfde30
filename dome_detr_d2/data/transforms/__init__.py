"""Augmentations, as Detectron2's."""

from .crops import ObjectCrop
from .views import RandomView

__all__ = ["ObjectCrop", "RandomView"]
