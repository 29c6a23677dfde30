"""What every size does with your own labelled folder: it trains on crops, and is evaluated and run in tiles."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T
from fvcore.common.param_scheduler import LinearParamScheduler

from dome_detr_d2.config import auto, default
from dome_detr_d2.data import ZoomingMapper
from dome_detr_d2.data.transforms import ObjectCrop
from dome_detr_d2.solver import Muon, parameter_groups, with_warmup

from .dataloader import dataloader
from .train import train

dataset = {
    "path": "",  # Or name datasets of `DatasetCatalog` as train and eval.
    "images": "",  # The folder of the images, where the labels do not say.
    "train": "custom_train",
    "eval": "custom_val",
    "crop_size": default(640),
    "bands": default(None),  # Such as [3,2,1]. None takes those that the file marks as colours, or its first three.
    "levels": auto(None),  # Black and white, such as [0,4095], for images of more than 8 bits. None measures them.
    "resolution": auto(None),  # In metres a pixel. Images that state theirs are brought to it. None resamples none.
    "object_sizes": auto(None),  # Each class's usual size in pixels. None teaches the model no other scale.
}

dataloader.train.mapper.update(
    _target_=ZoomingMapper,
    resolution="${oc.select:dataset.resolution,null}",
    object_sizes="${oc.select:dataset.object_sizes,null}",
    jitter=auto(1.5),
    patchwork=auto(0.7),
    cached_images=auto(0),
)
dataloader.train.mapper.band_selection = dataloader.test.band_selection = "${model.preprocessing}"
dataloader.train.mapper.augmentations = [
    L(ObjectCrop)(size="${dataset.crop_size}", around_objects=0.6, tries=3),
    L(T.RandomFlip)(),
    L(T.RandomBrightness)(intensity_min=0.8, intensity_max=1.2),
    L(T.RandomContrast)(intensity_min=0.8, intensity_max=1.2),
]
for _loader in (dataloader.train, dataloader.test):
    _loader.dataset.update(path="${dataset.path}", images="${dataset.images}")
dataloader.train.steps_per_image = auto(1)
dataloader.train.most_empty = 1 / 3  # In a survey most images may be empty, and so would most steps be.
dataloader.evaluator.protocol = "auto"

# For a wide model whose backbone has been pretrained.
optimizer = L(Muon)(params=L(parameter_groups)(backbone_lr=1e-4), lr=6e-4, matrix_gain=5.0, weight_decay=0.03)
lr_multiplier = L(with_warmup)(
    scheduler=L(LinearParamScheduler)(start_value=1.0, end_value=0.0), warmup_iters=40, max_iter="${train.max_iter}"
)
train.ema.update(decay=0.99, ramp=200)
