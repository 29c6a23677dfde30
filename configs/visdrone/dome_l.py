"""Dome-DETR-L on VisDrone, as in the paper."""

from dome_detr_d2.config.defaults import default

from ..aitod.dome_l import model, optimizer
from .dome_s import dataloader, dataset, lr_multiplier, train

model.num_classes = default(10)
