"""Optimisers, schedules and the moving average of the weights."""

from .ema import ModelEMA
from .muon import Muon
from .optimizer import parameter_groups, with_warmup

__all__ = ["ModelEMA", "Muon", "parameter_groups", "with_warmup"]
