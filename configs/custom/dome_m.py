"""Dome-DETR-M for your own COCO-format folder: dataset.path=DIR."""

from ..common.models.dome_m import model
from .dome_s import dataloader, dataset, lr_multiplier, optimizer, train
from .dome_s import model as on_crops

model.neck.windows = on_crops.neck.windows
model.queries.border = on_crops.queries.border
optimizer.params.backbone_lr = 2e-5
