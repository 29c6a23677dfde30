"""Dome-DETR-N for your own labelled folder: dataset.path=DIR. It trains from random weights on a CPU."""

from detectron2.config import LazyCall as L
from fvcore.common.param_scheduler import LinearParamScheduler

from dome_detr_d2.config.autoconfig import USUAL_STEPS
from dome_detr_d2.solver.muon import Muon

from ..common.crops import adapt_to_crops
from ..common.models.dome_n import model
from .dome_s import dataloader, dataset, lr_multiplier, optimizer, train

adapt_to_crops(model)
model.neck.windows.size = 4  # 32 px.

# Training fits all of these to the data: see docs/own-data.md.
dataset.fitted.update(crop_size=160, anchor_size=16.0, max_iter=USUAL_STEPS, num_queries=10, max_queries=60)
dataset.fitted.update(eval_period=USUAL_STEPS // 2, cached_images=0, steps_per_image=1)
dataset.crop_size = "${dataset.fitted.crop_size}"
model.queries.anchor_size = "${dataset.fitted.anchor_size}"
train.max_iter = "${dataset.fitted.max_iter}"
train.eval_period = "${dataset.fitted.eval_period}"
dataloader.train.steps_per_image = "${dataset.fitted.steps_per_image}"
dataloader.train.mapper.cached_images = "${dataset.fitted.cached_images}"

dataloader.train.mapper.augmentations[0].update(around_objects=0.6, tries=3)

# Small crops are quick to make, and workers would only compete with the network for the cores.
dataloader.train.num_workers = dataloader.test.num_workers = 0

optimizer = L(Muon)(params=optimizer.params, lr=1.5e-3, matrix_gain=5.0, weight_decay=0.03)
optimizer.params.backbone_lr = "${..lr}"
lr_multiplier.update(scheduler=L(LinearParamScheduler)(start_value=1.0, end_value=0.0), warmup_iters=40)
train.ema.update(decay=0.99, ramp=200)
