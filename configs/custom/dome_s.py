"""Dome-DETR-S for your own labelled folder: dataset.path=DIR.

It trains on crops at the images' own resolution, and is evaluated and run in overlapping tiles of that size.
"""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T
from fvcore.common.param_scheduler import CosineParamScheduler

from dome_detr_d2.config import auto, default
from dome_detr_d2.data.transforms import ObjectCrop
from dome_detr_d2.solver import with_warmup

from ..common.crops import adapt_to_crops
from ..common.dataloader import dataloader
from ..common.models.dome_s import model
from ..common.optimizer import optimizer_s as optimizer
from ..common.train import train

dataset = {
    "path": "",  # Or name datasets of `DatasetCatalog` as train and eval.
    "images": "",  # The folder of the images, where the labels do not say.
    "train": "custom_train",
    "eval": "custom_val",
    "crop_size": default(640),
    "bands": default(None),  # Such as [3,2,1]. None takes those that the file marks as colours, or its first three.
    "levels": auto(None),  # Black and white, such as [0,4095], for images of more than 8 bits. None measures them.
}

dataloader.train.mapper.band_selection = dataloader.test.band_selection = "${model.preprocessing}"
for _loader in (dataloader.train, dataloader.test):
    _loader.dataset.update(path="${dataset.path}", images="${dataset.images}")
dataloader.evaluator.protocol = "auto"
dataloader.train.most_empty = 1 / 3  # In a survey most images may be empty, and so would most steps be.
dataloader.train.mapper.augmentations = [
    L(ObjectCrop)(size="${dataset.crop_size}", around_objects=0.8),
    L(T.RandomFlip)(),
    L(T.RandomBrightness)(intensity_min=0.8, intensity_max=1.2),
    L(T.RandomContrast)(intensity_min=0.8, intensity_max=1.2),
]

adapt_to_crops(model)

lr_multiplier = L(with_warmup)(
    scheduler=L(CosineParamScheduler)(start_value=1.0, end_value=0.02),
    warmup_iters=500,
    max_iter="${train.max_iter}",
)
train.ema.decay = 0.999
