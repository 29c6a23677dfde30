"""A model's config as plain data, and back.

A checkpoint's parts are looked up in a table, and never imported. So opening one can call only our own classes and
those that the user has registered. The parts' names and arguments are a stored format.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from omegaconf import DictConfig, OmegaConf

from .. import modeling
from ..errors import UserError

Part = TypeVar("Part", bound=Callable)

TRAINING_ONLY = ("denoiser", "criterion")
_OUR_PARTS = (
    *("DomeDETR", "TimmBackbone", "SlimHGNetV2", "Neck", "DeFE", "WindowSelector", "MWAS", "HybridEncoder"),
    *("QuerySelector", "PAQI", "Decoder", "DensityPass", "PlainNet", "TopDownFusion"),
)
_users_parts: dict[str, Callable] = {}


def register_part(part: Part) -> Part:
    """Lets checkpoints name this class or function of yours, by its own name. It can be used as a decorator."""
    _users_parts[part.__name__] = part
    return part


def describe(model: DictConfig) -> dict[str, Any]:
    """The network of a model's config, as dicts, lists, numbers and strings."""
    settings: Any = OmegaConf.to_container(model, resolve=True)
    architecture = _plain({key: x for key, x in settings.items() if key not in (*TRAINING_ONLY, "preprocessing")})
    if "weights" in architecture["backbone"]:
        architecture["backbone"]["weights"] = "random"  # The checkpoint replaces them.
    return architecture


def build(node: Any) -> Any:
    """What `describe` described, with random weights."""
    if not (isinstance(node, dict) and "part" in node):
        return list(map(build, node)) if isinstance(node, list) else node
    name = node["part"]
    part = getattr(modeling, name) if name in _OUR_PARTS else _users_parts.get(name.rpartition(".")[2])
    if part is None:
        raise UserError(
            f"Its part {name} is not ours. Pass the run's config (--config-file, or config= in Python), or register "
            "the class with dome_detr_d2.register_part."
        )
    arguments = {key: build(value) for key, value in node.items() if key != "part"}
    if isinstance(part, type) and issubclass(part, modeling.TimmBackbone):
        arguments["weights"] = "random"  # A checkpoint must not make us download or open another file.
    return part(**arguments)


def _plain(node: Any) -> Any:
    if isinstance(node, list | tuple):
        return [_plain(item) for item in node]
    if not isinstance(node, dict):
        return node if isinstance(node, int | float | str | None) else repr(node)
    plain = {key: _plain(value) for key, value in node.items() if key != "_target_"}
    if "_target_" in node:
        target = node["_target_"]
        path = target if isinstance(target, str) else f"{target.__module__}.{target.__qualname__}"
        name = path.rpartition(".")[2]
        # A module that a config imports relatively has a random name.
        own = re.sub(r"^detectron2\._cfg_loader\w*", "config", path)
        plain["part"] = name if path.startswith(modeling.__name__) and name in _OUR_PARTS else own
    return plain
