"""The run behind the authors' aitod-m-best.pth."""

from ..aitod.dome_m import model
from .aitod_s import dataloader, dataset, lr_multiplier, optimizer, train

model.queries.paqi.nms_rule = "released"
