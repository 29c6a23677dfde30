"""Dome-DETR-S on VisDrone, as in the paper."""

from detectron2.config import LazyCall as L

from dome_detr_d2.config import auto
from dome_detr_d2.data.mixing import MixingMapper

from ..aitod.dome_s import dataloader, dataset, lr_multiplier, model, optimizer, train
from ..common.visdrone import adapt_to_visdrone

dataset.update(train="visdrone_train", eval="visdrone_val", num_images=auto(6471))
adapt_to_visdrone(model)
train.eval_epochs = 1

dataloader.evaluator.protocol = "visdrone"
dataloader.train.mapper.update(L(MixingMapper)(mosaic=1.0, mixup=0.2))
dataloader.train.mapper.strong_share = "${train.strong_share}"
