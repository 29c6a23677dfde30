"""Dome-DETR-S on AI-TOD-v2, as in the paper. Every benchmark config starts from this one."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T
from fvcore.common.param_scheduler import MultiStepParamScheduler

from dome_detr_d2.config.defaults import default
from dome_detr_d2.data.transforms.views import RandomView
from dome_detr_d2.modeling.tiling.preprocessing import Preprocessing
from dome_detr_d2.solver.optimizer import with_warmup

from ..common.dataloader import dataloader
from ..common.models.dome_s import model
from ..common.optimizer import optimizer_s as optimizer
from ..common.train import train

dataset = {"train": "aitod_trainval", "eval": "aitod_test", "input_size": default(800)}

# What is None follows from the epochs, the dataset's size and the batch size.
train.update(max_iter=None, epochs=160, eval_period=None, eval_epochs=10)
train.strong_share = 120 / 160  # The part of the run with strong augmentation.
train.checkpointer.period = None  # Once an epoch.

dataloader.preprocessing = L(Preprocessing)(
    size="${dataset.input_size}", stretch=default(True), tile=default(800), overlap=default(0.25)
)
dataloader.train.mapper.augmentations = [
    L(RandomView)(
        size="${dataset.input_size}",
        strong_scales=[0.8, 0.9, 1.0, 1.0, 1.0, 1.1, 1.2],
        strong_share="${train.strong_share}",
    ),
    L(T.RandomFlip)(),
]

lr_multiplier = L(with_warmup)(
    # After one half and three quarters of the run: epochs 80 and 120.
    scheduler=L(MultiStepParamScheduler)(values=[1.0, 0.8, 0.64], milestones=[80, 120], num_updates=160),
    warmup_iters=500,
    max_iter="${train.max_iter}",
)
