"""The run behind the authors' dome-s-visdrone_converted.pth."""

from ..visdrone.dome_s import dataloader, dataset, lr_multiplier, model, train
from .aitod_s import optimizer

model.queries.num_queries = 250
model.queries.paqi.update(max_queries=500, nms_rule="released")
dataloader.train.mapper.update(mosaic=0.0, mixup=0.0)
train.strong_share = 108 / 160
