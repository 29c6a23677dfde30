"""Dome-DETR-S on AI-TOD-v2, as in the paper. Every benchmark config starts from this one."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T
from fvcore.common.param_scheduler import MultiStepParamScheduler

from dome_detr_d2.config import auto, default
from dome_detr_d2.data.benchmarks import register_benchmarks
from dome_detr_d2.data.transforms import RandomView
from dome_detr_d2.solver import with_warmup

from ..common.dataloader import dataloader
from ..common.models.dome_s import model
from ..common.optimizer import optimizer_s as optimizer
from ..common.train import train

register_benchmarks()
dataset = {"train": "aitod_trainval", "eval": "aitod_test", "input_size": default(800), "num_images": auto(14018)}

# Steps follow from the epochs, the number of training images and the batch size.
train.update(
    epochs=160, max_iter="${dome.steps:${.epochs}}", eval_epochs=10, eval_period="${dome.steps:${.eval_epochs}}"
)
train.checkpointer.period = "${dome.steps:1}"
train.strong_share = 120 / 160  # The part of the run with strong augmentation.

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
