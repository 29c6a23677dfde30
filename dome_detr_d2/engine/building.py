"""Builds a config's model, and lets a checkpoint settle what the config cannot know."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from detectron2.config import instantiate
from omegaconf import DictConfig, OmegaConf

from ..checkpoint import Checkpoint, describe
from ..data.classes import Classes
from ..modeling import DomeDETR
from .fitting import adopt_settings

logger = logging.getLogger(__name__)


def build_trained(cfg: DictConfig, checkpoint: Checkpoint, overrides: Sequence[str]) -> DomeDETR:
    """The checkpoint's model, for evaluation. `cfg` takes on its settings and its preprocessing."""
    cfg.model.denoiser = None
    adopt_settings(cfg, checkpoint)
    adopt_architecture(cfg, checkpoint, overrides)
    model = build_model(cfg, checkpoint.classes, checkpoint)
    _adopt_preprocessing(cfg, checkpoint, overrides)
    return model


def adopt_architecture(cfg: DictConfig, checkpoint: Checkpoint, overrides: Sequence[str]) -> None:
    """What may differ between checkpoints of one size follows the checkpoint, unless the command line sets it."""
    model, wanted, trained = cfg.model, describe(cfg.model), checkpoint.architecture
    settings = {"decoder.num_layers": trained["decoder"]["num_layers"]}
    if model.queries.paqi and (trained["queries"]["paqi"] or {}).get("nms_rule") == "released":
        settings["queries.paqi.nms_rule"] = "released"
    if all(own["neck"]["defe"] and own["neck"]["defe"]["part"] == "DeFE" for own in (wanted, trained)):
        settings["neck.defe.absolute"] = trained["neck"]["defe"]["absolute"]
    if wanted["backbone"]["part"] == trained["backbone"]["part"] == "SlimHGNetV2":
        settings |= {f"backbone.{key}": value for key, value in trained["backbone"].items() if key != "part"}
    for key, value in settings.items():
        if f"model.{key}" not in _keys_of(overrides):
            OmegaConf.update(model, key, value)


def build_model(cfg: DictConfig, classes: Classes, start: Checkpoint | None) -> DomeDETR:
    """The config's model, with the weights of `start` if there is one."""
    cfg.model.num_classes = len(classes)
    if start is None:
        return instantiate(cfg.model)

    model = build_untrained(cfg)
    start.load_into(model, classes)
    logger.info(f"Loaded {start.source}")
    if changes := differences(start.architecture, describe(cfg.model), "model"):
        logger.warning(f"The config differs from how that checkpoint was trained: {'; '.join(changes)}.")
    return model


def build_untrained(cfg: DictConfig) -> DomeDETR:
    """Without fetching ImageNet weights. `cfg` keeps asking for them, since it may be saved and used again."""
    model = copy.deepcopy(cfg.model)
    if "weights" in model.backbone:
        model.backbone.weights = "random"
    return instantiate(model)


def _adopt_preprocessing(cfg: DictConfig, checkpoint: Checkpoint, overrides: Sequence[str]) -> None:
    """A checkpoint sees images as it does in `Predictor`, unless the command line says otherwise."""
    given, settings = _keys_of(overrides), asdict(checkpoint.preprocessing)
    resized = not given.isdisjoint(("dataset.crop_size", "dataset.input_size"))
    for key in ("bands", "levels") if resized else settings:
        if given.isdisjoint((f"dataset.{key}", f"dataloader.preprocessing.{key}")):
            cfg.dataloader.preprocessing[key] = settings[key]
    logger.info(f"Images are prepared with {instantiate(cfg.dataloader.preprocessing)}")


def _keys_of(overrides: Sequence[str]) -> set[str]:
    return {override.partition("=")[0] for override in overrides}


def differences(before: Any, now: Any, key: str) -> list[str]:
    """Each setting in which two nested dicts differ, in words."""
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return [] if before == now else [f"{key} was {before} and is {now}"]
    names = sorted((before.keys() | now.keys()) - {"num_classes"})
    return [change for name in names for change in differences(before.get(name), now.get(name), f"{key}.{name}")]
