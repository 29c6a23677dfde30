"""Dome-DETR-N for your own labelled folder: dataset.path=DIR. It trains from random weights on a CPU."""

from ..common.crops import adapt_to_crops
from ..common.models.dome_n import model
from .dome_s import dataloader, dataset, lr_multiplier, optimizer, train

adapt_to_crops(model)

dataset.crop_size = 160
model.neck.windows.size = 4  # 32 px, for 5 x 5 windows a crop.

# Small crops are quick to make, and workers would only compete with the network for the cores.
dataloader.train.num_workers = 0
dataloader.test.num_workers = 0

optimizer.lr = 1.5e-3
optimizer.params.backbone_lr = "${..lr}"
lr_multiplier.warmup_iters = 100
train.max_iter = 2500
train.eval_period = 1250
train.ema.update(decay=0.99, ramp=200)
