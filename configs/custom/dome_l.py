"""Dome-DETR-L for your own labelled folder: dataset.path=DIR."""

from ..common.crops import adapt_to_crops
from ..common.models.dome_l import model
from ..common.optimizer import optimizer_l as optimizer
from .dome_s import dataloader, dataset, lr_multiplier, train

adapt_to_crops(model)
