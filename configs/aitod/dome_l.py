"""Dome-DETR-L on AI-TOD-v2, as in the paper."""

from ..common.models.dome_l import model
from ..common.optimizer import optimizer_l as optimizer
from .dome_s import dataloader, dataset, lr_multiplier, train
