"""Dome-DETR-M for your own labelled folder: dataset.path=DIR."""

from ..common.crops import adapt_to_crops, learn_quickly
from ..common.models.dome_m import model
from ..common.own_data import dataloader, dataset, lr_multiplier, optimizer, train

adapt_to_crops(model)
learn_quickly(model)
