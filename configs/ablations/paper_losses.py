"""custom/dome_s with the paper's losses, denoiser and optimiser, and with plain crops."""

from fvcore.common.param_scheduler import CosineParamScheduler

from ..common.crops import adapt_to_crops
from ..common.models.dome_s import model
from ..common.optimizer import optimizer_s as optimizer
from ..common.own_data import dataloader, dataset, lr_multiplier, train

adapt_to_crops(model)
dataloader.train.mapper.patchwork = 0.0
dataloader.train.mapper.augmentations[0].update(around_objects=0.8, tries=1)
lr_multiplier.scheduler.update(_target_=CosineParamScheduler, end_value=0.02)
lr_multiplier.warmup_iters = 500
train.ema.update(decay=0.999, ramp=1000)
