"""Dome-DETR-T for your own labelled folder: dataset.path=DIR. It trains from random weights on a CPU."""

from dome_detr_d2.config import auto
from dome_detr_d2.config.autoconfig import USUAL_STEPS

from ..common.crops import adapt_to_small_crops
from ..common.models.dome_t import model
from ..common.own_data import dataloader, dataset, lr_multiplier, optimizer, train

adapt_to_small_crops(model)

# Training derives these from the data: see docs/own-data.md.
dataset.crop_size = auto(160)
train.update(max_iter=auto(USUAL_STEPS), eval_period=auto(USUAL_STEPS // 2))

# Small crops are quick to make, and workers would only compete with the network for the cores.
dataloader.train.num_workers = dataloader.test.num_workers = 0

optimizer.lr, optimizer.params.backbone_lr = 1.5e-3, "${..lr}"
