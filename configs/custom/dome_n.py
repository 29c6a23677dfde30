"""Dome-DETR-N for your own labelled folder: dataset.path=DIR. T's recipe, with more of N's shorter steps."""

from dome_detr_d2.config import auto

from ..common.crops import adapt_to_small_crops
from ..common.models.dome_n import model
from .dome_t import dataloader, dataset, lr_multiplier, optimizer, train

adapt_to_small_crops(model)
train.update(max_iter=auto(10000), eval_period=auto(5000))
