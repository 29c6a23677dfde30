"""Builds a config's model, and lets a checkpoint settle what the config cannot know."""

import copy
import logging
from dataclasses import asdict
from typing import Any

from detectron2.config import instantiate
from omegaconf import DictConfig

from ..checkpoint import Checkpoint, describe
from ..data.classes import Classes
from ..defaults import fill_defaults, is_set
from ..errors import UserError
from ..modeling import DomeDETR
from .fitting import adopt_preprocessing, adopt_settings

logger = logging.getLogger(__name__)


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
