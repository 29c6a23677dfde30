"""Builds the model of a resolved config, or of a checkpoint."""

import copy
import logging
from dataclasses import asdict
from typing import Any

from detectron2.config import instantiate
from detectron2.data import MetadataCatalog
from omegaconf import DictConfig, read_write

from ..checkpoint import Checkpoint, describe, read_checkpoint
from ..io.files import PathLike
from ..modeling import DomeDETR
from ..structures.classes import Classes
from .loading import ConfigLike, load_config
from .resolving import resolve

logger = logging.getLogger(__name__)


def load_model(checkpoint: PathLike, config: ConfigLike | None = None) -> DomeDETR:
    """A checkpoint's model on the CPU, in evaluation mode.

    Args:
        config: needed for weights that Detectron2's checkpointer saved, and for parts that are not registered.
    """
    if config is None:
        return read_checkpoint(checkpoint).build_model()
    cfg = load_config(config)
    metadata = MetadataCatalog.data.get(cfg.get("dataset", {}).get("train"))
    classes = Classes.from_metadata(metadata) if metadata and metadata.get("thing_classes") else None
    loaded = read_checkpoint(checkpoint, classes, cfg.model)
    return build_trained(resolve(cfg, checkpoint=loaded), loaded)


def build_model(cfg: DictConfig, classes: Classes, start: Checkpoint | None) -> DomeDETR:
    """To train, from the weights of `start` if there is one."""
    return instantiate(cfg.model) if start is None else _load(start, cfg, build_untrained(cfg), classes)


def build_trained(cfg: DictConfig, checkpoint: Checkpoint) -> DomeDETR:
    """To run, in evaluation mode."""
    model = build_untrained(cfg, denoiser=None)
    _warn_of(differences(asdict(checkpoint.preprocessing), asdict(model.preprocessing), "model.preprocessing"))
    return _load(checkpoint, cfg, model, checkpoint.classes).eval()


def build_untrained(cfg: DictConfig, **changes: Any) -> DomeDETR:
    """Without fetching ImageNet weights."""
    with read_write(model := copy.deepcopy(cfg.model)):
        model.update(changes)
        if "weights" in model.backbone:
            model.backbone.weights = "random"
    return instantiate(model)


def _load(checkpoint: Checkpoint, cfg: DictConfig, model: DomeDETR, classes: Classes) -> DomeDETR:
    checkpoint.load_into(model, classes)
    logger.info(f"Loaded {checkpoint.source}")
    _warn_of(differences(checkpoint.architecture, describe(cfg.model), "model"))
    return model


def _warn_of(changes: list[str]) -> None:
    if changes:
        logger.warning(f"The config differs from how that checkpoint was trained: {'; '.join(changes)}.")


def differences(before: Any, now: Any, key: str) -> list[str]:
    """Each setting in which two nested dicts differ, in words."""
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return [] if before == now else [f"{key} was {before} and is {now}"]
    names = sorted((before.keys() | now.keys()) - {"num_classes"})
    return [change for name in names for change in differences(before.get(name), now.get(name), f"{key}.{name}")]
