"""Settings that a checkpoint or the dataset may replace, unless the user has set them.

A packaged config marks such a setting with `default`. Assigning to it, in a file or on the command line, removes the
mark, even if the value stays the same.
"""

import json
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf

_MARK = "dome.default"
OmegaConf.register_new_resolver(_MARK, lambda value: value, replace=True)


def default(value: object) -> Any:
    """Reads as `value` in a config."""
    if isinstance(value, list):
        return list(map(default, value))
    return f"${{{_MARK}:{json.dumps(value)}}}"


def is_set(cfg: DictConfig, key: str) -> bool:
    """Whether the key has a value of its own, and not a default or a reference to another key."""
    parent, _, name = key.rpartition(".")
    node = OmegaConf.select(cfg, parent)
    return name in node and not OmegaConf.is_interpolation(node, name)


def fill_defaults(cfg: DictConfig, values: dict[str, Any]) -> None:
    """Replaces each default by its counterpart in the nested `values`, or else by its own value."""
    _fill(cfg, OmegaConf.to_container(cfg), values)


def _fill(node: DictConfig | ListConfig, unresolved: Any, values: Any) -> None:
    counterparts = _children(values)
    for key, child in _children(unresolved).items():
        if isinstance(child, dict | list):
            _fill(node[key], child, counterparts.get(key))
        elif isinstance(child, str) and child.startswith(f"${{{_MARK}:"):
            node[key] = counterparts.get(key, node[key])


def _children(container: object) -> dict[Any, Any]:
    if isinstance(container, list):
        return dict(enumerate(container))
    return container if isinstance(container, dict) else {}
