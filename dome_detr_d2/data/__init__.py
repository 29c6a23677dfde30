"""Datasets, augmentations, the mapper and the loaders."""

from .datasets.catalog import get_records, register_folder
from .loaders import EvalLoader, TrainLoader
from .mapper import TrainingMapper

__all__ = ["EvalLoader", "TrainLoader", "TrainingMapper", "get_records", "register_folder"]
