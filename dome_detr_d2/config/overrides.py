"""As `LazyConfig.apply_overrides`, but a mistyped key or value is an error, and a path needs no inner quotes."""

import difflib
import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from detectron2.utils.registry import locate
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import UserError
from ..migrations import migrate_key
from .defaults import assign

Overrides: TypeAlias = Sequence[str] | Mapping[str, Any] | None

# The keys that take null, and the kinds of value that may replace each kind.
_OPTIONAL = {
    *("model.neck.defe", "model.neck.mwas", "model.queries.paqi", "model.denoiser", "model.duplicate_iou"),
    *("model.criterion.dense", "model.density_pass", "dataset.resolution", "dataset.object_sizes"),
    *("dataset.eval", "dataset.bands", "dataset.levels", "train.init_checkpoint", "train.checkpointer.max_to_keep"),
}
_OPEN = {"train.ddp"}  # A dict may add any key to these.
_REPLACEMENTS: dict[type, tuple[type, ...]] = {
    bool: (bool,),
    int: (int,),
    float: (int, float),
    str: (str,),
    ListConfig: (ListConfig,),
    DictConfig: (DictConfig,),
}


def apply_overrides(cfg: DictConfig, overrides: Overrides) -> None:
    """Changes `cfg`. `overrides` are `key=value` texts, or a dict of dotted keys and their values."""
    if isinstance(overrides, Mapping):
        for key, value in overrides.items():
            _set(cfg, *_look_up(cfg, key), value)
        return
    for override in [overrides] if isinstance(overrides, str) else overrides or ():
        name, equals, text = override.partition("=")
        if not equals:
            raise UserError(f"{override!r} is not of the form key=value.")
        key, old = _look_up(cfg, name)
        try:
            _set(cfg, key, old, _parse(text, is_text=isinstance(old, str)))
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(f"Cannot read the value in {override!r}.") from error


def _look_up(cfg: DictConfig, key: str) -> tuple[str, object]:
    known = dict(_settings(cfg))
    if key not in known and (key := migrate_key(key)) not in known:
        nearest = difflib.get_close_matches(key, known, n=1, cutoff=0.4)
        raise UserError(f"The config has no key {key}." + (f" Did you mean {nearest[0]}?" if nearest else ""))
    return key, known[key]


def _parse(text: str, is_text: bool) -> object:
    if text in ("None", "null"):
        return None
    if not is_text:
        return OverridesParser.create().parse_overrides([f"key={text}"])[0].value()
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if quoted else text


def _set(cfg: DictConfig, key: str, old: object, value: Any) -> None:
    if isinstance(old, DictConfig) and isinstance(value, dict) and "_target_" not in value and key not in _OPEN:
        apply_overrides(cfg, {f"{key}.{name}": inner for name, inner in value.items()})
        return
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | os.PathLike):  # Shells leave the ~ after a dotted key alone, and so does Python.
        value = os.path.expanduser(value)  # noqa: PTH111 (it may not be a path)
    if value is None and old is not None and key not in _OPTIONAL:
        raise UserError(f"{key} cannot be left out.")
    if isinstance(old, str):
        assign(cfg, key, value)
    else:  # A dict adds to the settings that are there, but another class replaces them.
        OmegaConf.update(cfg, key, value, merge=isinstance(value, dict) and "_target_" not in value)
    new = OmegaConf.select(cfg, key)
    if value is not None and type(new) not in _REPLACEMENTS.get(type(old), (type(new),)):
        example = "settings of its own" if isinstance(old, DictConfig) else f"a value like {old}"
        raise UserError(f"{key} takes {example}{', or null' if key in _OPTIONAL else ''}, not {value!r}.")
    if isinstance(new, int | float) and new < 0 and key != "train.seed":
        raise UserError(f"{key} cannot be negative.")


def _settings(node: DictConfig, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Every key that can be set, with its value. A call's arguments count even if left at their default."""
    if target := node.get("_target_"):
        parameters = inspect.signature(locate(target) if isinstance(target, str) else target).parameters
        yield from ((prefix + name, None) for name in parameters)
    for name, value in node.items():
        yield f"{prefix}{name!s}", value
        if isinstance(value, DictConfig):
            yield from _settings(value, f"{prefix}{name!s}.")
