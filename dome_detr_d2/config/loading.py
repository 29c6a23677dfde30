"""Finds and loads LazyConfig files, and applies command-line overrides to them."""

import difflib
import inspect
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
from detectron2.config import LazyConfig
from detectron2.utils.registry import locate
from hydra.errors import HydraException
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import UserError
from ..io.files import local_file

_PACKAGE = Path(__file__).parent
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_RUN_KEYS = ("model", "dataset", "dataloader", "optimizer", "lr_multiplier", "train")
# The keys that take null, and the kinds of value that may replace each kind.
_OPTIONAL = {
    *("model.neck.defe", "model.neck.mwas", "model.queries.paqi", "model.denoiser", "model.duplicate_iou"),
    "model.criterion.dense",
    *("dataset.eval", "dataset.bands", "dataset.levels", "train.init_checkpoint", "train.checkpointer.max_to_keep"),
}
_REPLACEMENTS: dict[type, tuple[type, ...]] = {
    bool: (bool,),
    int: (int,),
    float: (int, float),
    ListConfig: (ListConfig,),
    DictConfig: (DictConfig,),
}


def load_config(name: str, overrides: Sequence[str] = ()) -> DictConfig:
    """Loads a config file, or a packaged one by a name such as `custom/dome_n`, with `key=value` overrides."""
    packaged = CONFIGS / f"{name.removeprefix('configs/').removesuffix('.py')}.py"
    path = next((path for path in (Path(name), packaged) if path.is_file()), None)
    if path is None or path.suffix not in (".py", ".yaml", ".yml"):
        names = sorted(str(path.relative_to(CONFIGS).with_suffix("")) for path in CONFIGS.glob("*/*.py"))
        choices = ", ".join(name for name in names if not name.startswith("common/"))
        raise UserError(f"There is no config {name!r}. Give a .py or .yaml file, or one of: {choices}.")
    try:
        cfg = LazyConfig.load(str(local_file(path.absolute(), "Config")))
    except (ImportError, SyntaxError, yaml.YAMLError) as error:
        raise UserError(
            f"Cannot load {path}: {error}\ndocs/training.md shows how to derive a config of your own."
        ) from error
    for override in overrides:
        apply_override(cfg, override)
    return cfg


def load_run_config(name: str, overrides: Sequence[str]) -> DictConfig:
    """`load_config` for a config that must describe a whole run."""
    cfg = load_config(name, overrides)
    if missing := [key for key in _RUN_KEYS if key not in cfg]:
        raise UserError(f"{name} is not a whole config: it lacks {', '.join(missing)}.")
    return cfg


def apply_override(cfg: DictConfig, override: str) -> None:
    """As `LazyConfig.apply_overrides`, but a mistyped key or value is an error, and a path needs no inner quotes."""
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"{override!r} is not of the form key=value.")
    known = dict(_settings(cfg))
    if key not in known:
        nearest = difflib.get_close_matches(key, known, n=1, cutoff=0.4)
        raise UserError(f"The config has no key {key}." + (f" Did you mean {nearest[0]}?" if nearest else ""))

    if key.startswith("dataset.fitted"):
        raise UserError(f"Training would replace {key}. Set the key that refers to it: docs/own-data.md lists them.")

    old = known[key]
    if text in ("None", "null"):
        if old is not None and key not in _OPTIONAL:
            raise UserError(f"{key} cannot be left out.")
        OmegaConf.update(cfg, key, None)
    elif isinstance(old, str):
        quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        # Shells leave the ~ after a dotted key alone.
        literal = os.path.expanduser(text[1:-1] if quoted else text)  # noqa: PTH111 (it may not be a path)
        OmegaConf.update(cfg, key, literal.replace("${", r"\${"))
    else:
        try:
            LazyConfig.apply_overrides(cfg, [override])
            new = OmegaConf.select(cfg, key)
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(f"Cannot read the value in {override!r}.") from error
        if type(new) not in _REPLACEMENTS.get(type(old), (type(new),)):
            example = "settings of its own" if isinstance(old, DictConfig) else f"a value like {old}"
            raise UserError(f"{key} takes {example}{', or null' if key in _OPTIONAL else ''}, not {text!r}.")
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
