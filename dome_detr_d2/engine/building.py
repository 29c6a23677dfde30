"""Builds the trainer of a resolved config."""

import copy
import logging
from collections.abc import Iterator

import torch
from detectron2.config import instantiate
from detectron2.utils import comm
from omegaconf import DictConfig, read_write
from timm.layers import convert_sync_batchnorm
from torch import nn

from ..data.loaders import Batch
from ..errors import UserError
from ..modeling import DomeDETR
from ..solver import ModelEMA
from ..utils.precision import Precision
from .trainer import Trainer

logger = logging.getLogger(__name__)

_IMAGES_FOR_STATISTICS = 4


def for_training(cfg: DictConfig, model: DomeDETR, device: torch.device) -> DomeDETR:
    """On its device, with its BatchNorm layers frozen, shared between the GPUs, or each GPU's own."""
    images = cfg.dataloader.train.total_batch_size // comm.get_world_size()
    if images % cfg.train.accumulation_steps:
        raise UserError(f"train.accumulation_steps must divide each process's {images} images a step.")
    # SyncBatchNorm waits for the device three times in each layer.
    choices = {"auto": images < _IMAGES_FOR_STATISTICS * cfg.train.accumulation_steps, "always": True, "never": False}
    if (shares := choices.get(cfg.train.sync_batch_norm)) is None:
        raise UserError(f"train.sync_batch_norm is {cfg.train.sync_batch_norm!r}; choose from {', '.join(choices)}.")
    if device.type == "cuda" and comm.get_world_size() > 1 and not cfg.train.freeze_batch_norm:
        model = convert_sync_batchnorm(model) if shares else model
        logger.info(f"BatchNorm is {'synchronised between the GPUs' if shares else 'local'} (train.sync_batch_norm).")
    model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    if device.type == "cuda":
        model.pad_counts()
    if cfg.train.freeze_batch_norm:
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
    return model


def build_trainer(cfg: DictConfig, model: DomeDETR, ema: ModelEMA, batches: Iterator[Batch]) -> Trainer:
    train = cfg.train
    with read_write(optimizer := copy.deepcopy(cfg.optimizer)):
        optimizer.params.model = model
    precision = "tf32" if train.precision == "auto" and not train.amp.enabled else train.precision
    return Trainer(
        model=model,
        batches=batches,
        optimizer=instantiate(optimizer),
        ema=ema,
        precision=Precision.choose(precision, model.device),
        accumulation_steps=train.accumulation_steps,
        clip_norm=train.clip_norm,
        max_skipped_steps=train.max_skipped_steps,
        seed=train.seed,
        ddp=train.ddp,
    )
