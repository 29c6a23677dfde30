"""Marks the settings that a checkpoint or the data may replace.

Assigning to a marked setting, in a file or on the command line, removes the mark, even if the value stays the same.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

from omegaconf import DictConfig, OmegaConf

from ..utils.devices import count_gpus

DEFAULT, AUTO, DERIVED = "${dome.default:", "${dome.auto:", "${dome."


def default(value: object, mark: str = DEFAULT) -> Any:
    """Reads as `value` in a config, and gives way to a checkpoint."""
    if isinstance(value, list):
        return [default(item, mark) for item in value]
    return f"{mark}{value if str(value).startswith('${') else json.dumps(value)}}}"


def auto(value: object) -> Any:
    """The same, and gives way to the training data too."""
    return default(value, AUTO)


def _steps(epochs: float, *, _root_: DictConfig) -> int:
    return math.ceil(epochs * _root_.dataset.num_images / _root_.dataloader.train.total_batch_size)


# Configs hold plain values this way, which Detectron2's own training script needs.
for _name, _resolver in {
    "default": lambda value: value,
    "auto": lambda value: value,
    "steps": _steps,
    "with_gpu": lambda value, otherwise: value if count_gpus() else otherwise,
}.items():
    OmegaConf.register_new_resolver(f"dome.{_name}", _resolver, replace=True)  # type: ignore[arg-type]


def flatten(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key of nested dicts and lists, with its value."""
    for name, child in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        yield f"{prefix}{name}", child
        yield from flatten(child, f"{prefix}{name}.")


def marked(cfg: DictConfig, *marks: str) -> dict[str, str]:
    """The keys that have one of the marks, and so have not been set, with their unresolved values."""
    return {key: x for key, x in flatten(OmegaConf.to_container(cfg)) if isinstance(x, str) and x.startswith(marks)}


def offer(cfg: DictConfig, values: dict[str, Any], marks: tuple[str, ...] = (AUTO,)) -> None:
    """Sets those of the keys that have one of the marks. The first offer for a key is the one that stays."""
    for key in values.keys() & marked(cfg, *marks).keys():
        assign(cfg, key, values[key])


def assign(cfg: DictConfig, key: str, value: Any) -> None:
    """Text stays text, even if it looks like a reference."""
    OmegaConf.update(cfg, key, value.replace("${", r"\${") if isinstance(value, str) else value, merge=False)
