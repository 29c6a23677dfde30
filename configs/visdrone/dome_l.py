"""Dome-DETR-L on VisDrone, as in the paper."""

from ..aitod.dome_l import model, optimizer
from ..common.visdrone import adapt_to_visdrone
from .dome_s import dataloader, dataset, lr_multiplier, train

adapt_to_visdrone(model)
