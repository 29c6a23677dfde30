"""Datasets, augmentations, the mapper and the loaders."""

from .datasets.catalog import get_records, register_folder
from .loaders import EvalLoader, TrainLoader
from .mapper import TrainingMapper
from .zooming import ZoomingMapper

__all__ = ["EvalLoader", "TrainLoader", "TrainingMapper", "ZoomingMapper", "get_records", "register_folder"]
