"""Dome-DETR-T for your own labelled folder: dataset.path=DIR. It trains from random weights on a CPU."""

from detectron2.config import LazyCall as L
from fvcore.common.param_scheduler import LinearParamScheduler

from dome_detr_d2.config import auto
from dome_detr_d2.config.autoconfig import USUAL_STEPS
from dome_detr_d2.solver import Muon

from ..common.crops import adapt_to_small_crops
from ..common.models.dome_t import model
from .dome_s import dataloader, dataset, lr_multiplier, optimizer, train

adapt_to_small_crops(model)

# Training derives these from the data: see docs/own-data.md.
dataset.crop_size = auto(160)
train.update(max_iter=auto(USUAL_STEPS), eval_period=auto(USUAL_STEPS // 2))
dataloader.train.steps_per_image = auto(1)
dataloader.train.mapper.cached_images = auto(0)

dataloader.train.mapper.augmentations[0].update(around_objects=0.6, tries=3)

# Small crops are quick to make, and workers would only compete with the network for the cores.
dataloader.train.num_workers = dataloader.test.num_workers = 0

optimizer = L(Muon)(params=optimizer.params, lr=1.5e-3, matrix_gain=5.0, weight_decay=0.03)
optimizer.params.backbone_lr = "${..lr}"
lr_multiplier.update(scheduler=L(LinearParamScheduler)(start_value=1.0, end_value=0.0), warmup_iters=40)
train.ema.update(decay=0.99, ramp=200)
