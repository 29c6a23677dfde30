"""Dome-DETR-L for your own COCO-format folder: dataset.path=DIR."""

from ..common.models.dome_l import model
from .dome_s import dataloader, dataset, lr_multiplier, optimizer, train
from .dome_s import model as on_crops

model.neck.windows = on_crops.neck.windows
model.queries.border = on_crops.queries.border
optimizer.update(lr=2.5e-4, weight_decay=1.25e-4)
optimizer.params.backbone_lr = 1.25e-5
