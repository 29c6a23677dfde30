"""Dome-DETR-M on AI-TOD-v2, as in the paper."""

from ..common.models.dome_m import model
from ..common.optimizer import optimizer_m as optimizer
from .dome_s import dataloader, dataset, lr_multiplier, train
