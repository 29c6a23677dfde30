"""Finds, loads and saves LazyConfig files."""

import os
from pathlib import Path
from typing import Any, TypeAlias

import yaml
from detectron2.config import LazyConfig
from detectron2.utils.registry import _convert_target_to_string, locate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import UserError
from ..io.files import PathLike, atomic_write, local_file
from ..migrations import migrate_config
from .defaults import flatten
from .overrides import Overrides, apply_overrides

ConfigLike: TypeAlias = PathLike | DictConfig

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_RUN_KEYS = ("model", "dataset", "dataloader", "optimizer", "lr_multiplier", "train")
_NOT_SAVED = "<as in config_file>"


def find_config(name: PathLike) -> Path:
    """A config file, or a packaged one by a name such as `custom/dome_n`."""
    packaged = CONFIGS / f"{os.fspath(name).removeprefix('configs/').removesuffix('.py')}.py"
    given = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises for a file called ~name)
    path = next((path for path in (given, packaged) if path.is_file()), None)
    if path is None or path.suffix not in (".py", ".yaml", ".yml"):
        names = sorted(str(path.relative_to(CONFIGS).with_suffix("")) for path in CONFIGS.glob("*/*.py"))
        choices = ", ".join(name for name in names if not name.startswith("common/"))
        raise UserError(f"There is no config {str(name)!r}. Give a .py or .yaml file, or one of: {choices}.")
    return path.absolute()


def load_config(config: ConfigLike, *overrides: Overrides) -> DictConfig:
    """A new config from a file, a packaged name or another config, with overrides as `key=value` or as a dict."""
    tree = migrate_config(OmegaConf.to_container(config) if isinstance(config, DictConfig) else _read(config))  # type: ignore[arg-type]
    cfg = DictConfig(tree, flags={"allow_objects": True})
    if lost := [key for key, value in flatten(tree) if _is_lost(key, value)]:
        _take_from_origin(cfg, lost, config)
    for some in overrides:
        apply_overrides(cfg, some)
    return cfg


def load_run_config(config: ConfigLike, *overrides: Overrides) -> DictConfig:
    """`load_config` for a config that must describe a whole run."""
    cfg = load_config(config, *overrides)
    if missing := [key for key in _RUN_KEYS if key not in cfg]:
        raise UserError(f"{cfg.get('config_file', 'It')} is not a whole config: it lacks {', '.join(missing)}.")
    return cfg


def save_config(cfg: DictConfig, path: Path) -> None:
    """As plain YAML. Python objects, and classes that cannot be imported later, come from the original file."""

    def plain(node: Any, key: object = None) -> Any:
        if isinstance(node, dict):
            return {name: plain(child, name) for name, child in node.items()}
        if key == "_target_" and hasattr(node, "__qualname__"):
            return _convert_target_to_string(node)
        if isinstance(node, list):
            return list(map(plain, node))
        return node if node is None or type(node) in (bool, int, float, str) else _NOT_SAVED

    tree = plain(OmegaConf.to_container(cfg))
    with atomic_write(path) as file:
        yaml.safe_dump(tree, file, encoding="utf-8", default_flow_style=None, allow_unicode=True, width=9999)


def _read(name: PathLike) -> Any:
    path = find_config(name)
    try:
        tree: Any = OmegaConf.to_container(LazyConfig.load(local_file(path, "Config")))
    except (ImportError, SyntaxError, yaml.YAMLError, OmegaConfBaseException) as error:
        advice = "docs/training.md shows how to derive a config of your own, and CHANGELOG.md lists what has moved."
        raise UserError(f"Cannot load {path}: {error}\n{advice}") from error
    return tree | {"config_file": str(path)} if path.suffix == ".py" else tree


def _is_lost(key: str, value: object) -> bool:
    if not isinstance(value, str):
        return False
    try:
        return value == _NOT_SAVED or (key.endswith("_target_") and locate(value) is None)
    except (ImportError, ValueError):
        return True


def _take_from_origin(cfg: DictConfig, keys: list[str], name: object) -> None:
    file = cfg.get("config_file", "")
    origin = dict(flatten(migrate_config(_read(file)))) if Path(file).is_file() else {}
    for key in keys:
        if (
            key not in origin
            or _is_lost(key, origin[key])
            or not _is_named_alike(OmegaConf.select(cfg, key), origin[key])
        ):
            raise UserError(
                f"{name}: {key} is {OmegaConf.select(cfg, key)}, which cannot be imported. Put its module on "
                "PYTHONPATH, or use the Python config that the run was started with."
            )
        OmegaConf.update(cfg, key, origin[key])


def _is_named_alike(saved: str, original: object) -> bool:
    """An override may have replaced the original file's class."""
    return saved == _NOT_SAVED or saved.rpartition(".")[2] == getattr(original, "__name__", None)
