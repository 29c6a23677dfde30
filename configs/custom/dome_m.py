"""Dome-DETR-M for your own COCO-format folder: dataset.path=DIR."""

from ..common.crops import adapt_to_crops
from ..common.models.dome_m import model
from .dome_s import dataloader, dataset, lr_multiplier, optimizer, train

adapt_to_crops(model)
optimizer.params.backbone_lr = 2e-5
