"""Finds and loads LazyConfig files, and applies command-line overrides to them."""

import difflib
import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path

from detectron2.config import LazyConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .errors import UserError

_PACKAGE = Path(__file__).parent
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(name: str, overrides: Sequence[str] = ()) -> DictConfig:
    """Loads a config file, or a packaged one by a name such as `custom/dome_n`, with `key=value` overrides."""
    packaged = CONFIGS / f"{name.removeprefix('configs/').removesuffix('.py')}.py"
    path = next((path for path in (Path(name), packaged) if path.is_file()), None)
    if path is None or path.suffix not in (".py", ".yaml", ".yml"):
        names = sorted(str(path.relative_to(CONFIGS).with_suffix("")) for path in CONFIGS.glob("*/*.py"))
        choices = ", ".join(name for name in names if not name.startswith("common/"))
        raise UserError(f"There is no config {name!r}. Give a .py or .yaml file, or one of: {choices}.")
    cfg = LazyConfig.load(str(path.absolute()))
    for override in overrides:
        apply_override(cfg, override)
    return cfg


def apply_override(cfg: DictConfig, override: str) -> None:
    """As `LazyConfig.apply_overrides`, but a mistyped key is an error and a path needs no inner quotes."""
    key, equals, text = override.partition("=")
    if not equals or key.startswith("-"):
        raise UserError(f"{override!r} is not of the form key=value. Options go before the overrides.")
    known = dict(_settings(cfg))
    if key not in known:
        nearest = difflib.get_close_matches(key, known, n=1, cutoff=0.4)
        raise UserError(f"The config has no key {key}." + (f" Did you mean {nearest[0]}?" if nearest else ""))

    old = known[key]
    if text == "None":
        OmegaConf.update(cfg, key, None)
    elif isinstance(old, str) and "${" not in old and text != "null":
        quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        OmegaConf.update(cfg, key, (text[1:-1] if quoted else text).replace("${", r"\${"))
    else:
        try:
            LazyConfig.apply_overrides(cfg, [override])
            new = OmegaConf.select(cfg, key)
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(f"Cannot read the value in {override!r}.") from error
        if isinstance(old, int | float) and not isinstance(new, int | float | None):
            raise UserError(f"{key} takes a value like {old}, not {text!r}.")


def _settings(node: DictConfig, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Every key that can be set, with its unresolved value. A call's arguments count even if left at their default."""
    target = node.get("_target_")
    if callable(target):
        yield from ((prefix + name, None) for name in inspect.signature(target).parameters)
    for name, value in node.items_ex(resolve=False):
        yield f"{prefix}{name!s}", value
        if isinstance(value, DictConfig):
            yield from _settings(value, f"{prefix}{name!s}.")
