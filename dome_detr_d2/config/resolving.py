"""Settles every setting once. The order of precedence: command line, config file, checkpoint, data, defaults."""

import copy
import secrets
from dataclasses import asdict
from typing import Any

from detectron2.utils import comm
from omegaconf import DictConfig, OmegaConf

from ..checkpoint import Checkpoint
from ..errors import UserError
from ..modeling import TopDownFusion
from .autoconfig import CORE_QUERIES, MOST_QUERIES, Splits, autoconfigure, query_budget, unsuitable_settings
from .defaults import AUTO, DEFAULT, DERIVED, flatten, marked, offer
from .loading import load_config

_SIZES = ("dataset.crop_size", "dataset.input_size")
_LEAST = {"max_iter": 1, "log_period": 1, "accumulation_steps": 1, "eval_period": 0, "checkpointer.period": 0}


def resolve(
    config: DictConfig, dataset: Splits | None = None, checkpoint: Checkpoint | None = None, *, resume: bool = False
) -> DictConfig:
    """A new, read-only config. What the command line and the config file have set is in `config`, and stays.

    Args:
        dataset: what to train on. None for a model that is only run.
        checkpoint: the one to run, to fine-tune or, with `resume`, to continue.
    """
    cfg = copy.deepcopy(config)
    OmegaConf.set_readonly(cfg, False)
    classes = dataset.classes if dataset else checkpoint and checkpoint.classes
    if classes:
        offer(cfg, {"model.num_classes": len(classes)}, (DEFAULT, AUTO))
        if cfg.model.num_classes != len(classes):
            raise UserError(
                f"model.num_classes is {cfg.model.num_classes}, but there are {len(classes)} classes: "
                f"{', '.join(classes.names)}. Leave it out, or set model.num_classes={len(classes)}."
            )
    if checkpoint:
        _follow_t(cfg, checkpoint)
        unsuitable = unsuitable_settings(cfg, dataset, checkpoint) if dataset and not resume else ()
        settings = _settings_of(checkpoint, cfg, trains=dataset is not None)
        if resume or not dataset:  # Only fine-tuning adds a density pass or regions.
            settings["model.preprocessing.region_tiles"] = checkpoint.preprocessing.region_tiles
            if "density_pass" in cfg.model and not checkpoint.has_density_pass:
                cfg.model.density_pass = None
        offer(cfg, {key: value for key, value in settings.items() if key not in unsuitable}, (DEFAULT, AUTO))
    if dataset:
        autoconfigure(cfg, dataset)
        _choose_seed(cfg, checkpoint if resume else None)
    _keep_defaults(cfg)
    for key, least in _LEAST.items() if dataset else ():
        if not isinstance(value := OmegaConf.select(cfg.train, key), int) or value < least:
            raise UserError(f"train.{key} must be a whole number of at least {least}; got {value}.")
    OmegaConf.set_readonly(cfg, True)
    return cfg


def requested_device(cfg: DictConfig) -> str:
    """`train.device`, or "auto" if it is not set."""
    return "auto" if "train.device" in marked(cfg, DERIVED) else cfg.train.device


def _follow_t(cfg: DictConfig, checkpoint: Checkpoint) -> None:
    """N's config takes T's checkpoints, which is what earlier releases wrote as N. What is unset becomes T's."""
    theirs, unset = dict(flatten(checkpoint.architecture, "model.")), marked(cfg, DEFAULT, AUTO)
    fusion = OmegaConf.select(cfg, "model.neck.fusion._target_")
    if fusion is not TopDownFusion or theirs.get("model.neck.fusion.part") != "HybridEncoder":
        return
    own, of_t = (dict(flatten(OmegaConf.to_container(x))) for x in (cfg, load_config("custom/dome_t")))
    keys = unset.keys() & {"train.max_iter", "train.eval_period"}
    keys |= unset.keys() & {"model.neck.mwas"} if theirs.get("model.neck.mwas") else set()
    sizes = {f"model.backbone.{name}.{level}" for name in ("channels", "depths") for level in range(4)}
    if sizes <= unset.keys() and theirs["model.backbone.part"] == "SlimHGNetV2":
        keys.add("model.backbone")
    for key in (*keys, "model.neck.fusion"):
        OmegaConf.update(cfg, key, of_t[key], merge=False)
    cfg.model.neck.fusion.hidden = own["model.neck.fusion.hidden"]


def _settings_of(checkpoint: Checkpoint, cfg: DictConfig, trains: bool) -> dict[str, Any]:
    settings = dict(flatten(checkpoint.architecture, "model."))
    if core := settings.get(CORE_QUERIES):
        settings |= query_budget(cfg, core, settings.get(MOST_QUERIES, core))
    preprocessing = asdict(checkpoint.preprocessing)
    # Training, and a size that the user has set, bring their own tiles.
    keeps_tiles = not trains and not marked(cfg, DEFAULT, AUTO).keys().isdisjoint(_SIZES)
    names = preprocessing if keeps_tiles else ("bands", "levels", "resolution")
    settings |= {
        f"{place}.{name}": preprocessing[name] for name in names for place in ("dataset", "model.preprocessing")
    }
    return settings | dict.fromkeys(_SIZES, checkpoint.preprocessing.size)


def _choose_seed(cfg: DictConfig, resumed: Checkpoint | None) -> None:
    if resumed and resumed.training:
        seed = resumed.training["seed"]
        if "train.seed" not in marked(cfg, DEFAULT) and cfg.train.seed not in (-1, seed):
            raise UserError(f"To resume {resumed.source}, leave train.seed out or set it to the run's, {seed}.")
        cfg.train.seed = seed
    elif cfg.train.seed < 0:
        cfg.train.seed = comm.all_gather(secrets.randbelow(2**31))[0]


def _keep_defaults(cfg: DictConfig) -> None:
    """So that a saved config holds plain values and references, and none that is only this machine's."""
    anywhere = {"train.device": "auto", "train.amp.enabled": True}
    for key, text in marked(cfg, DERIVED).items():
        inner = text.partition(":")[2][:-1]
        is_reference = text.startswith(DEFAULT) and inner.startswith("${")
        OmegaConf.update(cfg, key, inner if is_reference else anywhere.get(key, OmegaConf.select(cfg, key)))
