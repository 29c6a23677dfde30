"""Dome-DETR-L for your own COCO-format folder: dataset.path=DIR."""

from ..common.crops import adapt_to_crops
from ..common.models.dome_l import model
from .dome_s import dataloader, dataset, lr_multiplier, optimizer, train

adapt_to_crops(model)
optimizer.update(lr=2.5e-4, weight_decay=1.25e-4)
optimizer.params.backbone_lr = 1.25e-5
