"""The run behind the authors' aitod-l-best.pth."""

from ..aitod.dome_l import model
from .aitod_s import dataloader, dataset, lr_multiplier, optimizer, train

model.queries.paqi.nms_rule = "released"
model.decoder.num_layers = 4
train.strong_share = 100 / 160
