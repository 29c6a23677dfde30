"""The run behind the authors' dome-l-visdrone_converted.pth."""

from ..visdrone.dome_l import model
from .visdrone_m import dataloader, dataset, lr_multiplier, optimizer, train
from .visdrone_m import model as medium

model.queries = medium.queries
