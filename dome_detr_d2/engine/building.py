"""Builds a config's model and trainer, and lets a checkpoint settle what the config cannot know."""

import copy
import logging
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch
from detectron2.config import instantiate
from detectron2.utils import comm
from omegaconf import DictConfig
from timm.layers import convert_sync_batchnorm
from torch import nn

from ..checkpoint import Checkpoint, describe
from ..config.autoconfig import adopt_preprocessing, adopt_settings
from ..config.defaults import fill_defaults, is_set
from ..data.loaders import Batch
from ..errors import UserError
from ..modeling import DomeDETR
from ..solver.ema import MovingAverage
from ..structures.classes import Classes
from ..utils.precision import Precision
from .trainer import Trainer

logger = logging.getLogger(__name__)

_IMAGES_FOR_STATISTICS = 4


def build_trained(cfg: DictConfig, checkpoint: Checkpoint) -> DomeDETR:
    """The checkpoint's model, for evaluation. `cfg` takes on its settings and its preprocessing."""
    cfg.model.denoiser = None
    adopt_settings(cfg, checkpoint)
    adopt_architecture(cfg, checkpoint.classes, checkpoint)
    model = build_model(cfg, checkpoint.classes, checkpoint)
    _adopt_preprocessing(cfg, checkpoint)
    return model


def adopt_architecture(cfg: DictConfig, classes: Classes, start: Checkpoint | None) -> None:
    """The model's defaults follow the classes and the checkpoint. What the user has set stays."""
    fill_defaults(cfg.model, (start.architecture if start else {}) | {"num_classes": len(classes)})
    if cfg.model.num_classes != len(classes):
        raise UserError(
            f"model.num_classes is {cfg.model.num_classes}, but there are {len(classes)} classes: "
            f"{', '.join(classes.names)}. Leave it out, or set model.num_classes={len(classes)}."
        )


def build_model(cfg: DictConfig, classes: Classes, start: Checkpoint | None) -> DomeDETR:
    """The config's model, with the weights of `start` if there is one."""
    if start is None:
        return instantiate(cfg.model)

    model = build_untrained(cfg)
    start.load_into(model, classes)
    logger.info(f"Loaded {start.source}")
    _warn_of(differences(start.architecture, describe(cfg.model), "model"))
    return model


def build_untrained(cfg: DictConfig) -> DomeDETR:
    """Without fetching ImageNet weights. `cfg` keeps asking for them, since it may be saved and used again."""
    model = copy.deepcopy(cfg.model)
    if "weights" in model.backbone:
        model.backbone.weights = "random"
    return instantiate(model)


def for_training(cfg: DictConfig, model: DomeDETR, device: torch.device, images_per_pass: int) -> DomeDETR:
    """On its device, with its BatchNorm layers frozen, shared between the GPUs, or each GPU's own."""
    # SyncBatchNorm waits for the device three times in each layer.
    choices = {"auto": images_per_pass < _IMAGES_FOR_STATISTICS, "always": True, "never": False}
    if (shares := choices.get(cfg.train.get("sync_batch_norm", "always"))) is None:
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


def build_trainer(cfg: DictConfig, model: DomeDETR, average: MovingAverage, batches: Iterator[Batch]) -> Trainer:
    cfg.optimizer.params.model = model
    return Trainer(
        model=model,
        batches=batches,
        optimizer=instantiate(cfg.optimizer),
        average=average,
        precision=Precision.choose(cfg.train.precision, model.device),
        accumulation_steps=cfg.train.accumulation_steps,
        clip_norm=cfg.train.clip_norm,
        max_skipped_steps=cfg.train.max_skipped_steps,
        seed=cfg.train.seed,
    )


def _adopt_preprocessing(cfg: DictConfig, checkpoint: Checkpoint) -> None:
    """A checkpoint sees images as it does in `Predictor`, except for what the user has set."""
    trained = asdict(checkpoint.preprocessing)
    resized = is_set(cfg, "dataset.crop_size") or is_set(cfg, "dataset.input_size")
    adopt_preprocessing(cfg, checkpoint, ("bands", "levels") if resized else trained)
    preprocessing = instantiate(cfg.dataloader.preprocessing)
    logger.info(f"Images are prepared with {preprocessing}")
    _warn_of(differences(trained, asdict(preprocessing), "preprocessing"))


def _warn_of(changes: list[str]) -> None:
    if changes:
        logger.warning(f"The config differs from how that checkpoint was trained: {'; '.join(changes)}.")


def differences(before: Any, now: Any, key: str) -> list[str]:
    """Each setting in which two nested dicts differ, in words."""
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return [] if before == now else [f"{key} was {before} and is {now}"]
    names = sorted((before.keys() | now.keys()) - {"num_classes"})
    return [change for name in names for change in differences(before.get(name), now.get(name), f"{key}.{name}")]
