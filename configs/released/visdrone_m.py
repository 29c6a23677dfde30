"""The run behind the authors' dome-m-visdrone_converted.pth."""

from ..visdrone.dome_m import model
from .visdrone_s import dataloader, dataset, lr_multiplier, optimizer, train
from .visdrone_s import model as small

model.queries = small.queries
train.update(epochs=120, strong_share=108 / 120)
lr_multiplier.scheduler.update(milestones=[60, 100], num_updates=120)
