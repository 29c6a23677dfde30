"""A model's config as plain data, and back.

A checkpoint names its parts from a fixed table instead of by import path. So opening one can call nothing else, and
moving a class breaks no file. The parts' names and arguments are a stored format.
"""

from typing import Any

from omegaconf import DictConfig, OmegaConf

from .. import modeling
from ..errors import UserError

PARTS: dict[str, Any] = {
    "DomeDETR": modeling.DomeDETR,
    "TimmBackbone": modeling.TimmBackbone,
    "SlimHGNetV2": modeling.SlimHGNetV2,
    "Neck": modeling.Neck,
    "DeFE": modeling.DeFE,
    "WindowSelector": modeling.WindowSelector,
    "MWAS": modeling.MWAS,
    "Fusion": modeling.Fusion,
    "QuerySelector": modeling.QuerySelector,
    "PAQI": modeling.PAQI,
    "Decoder": modeling.Decoder,
}
TRAINING_ONLY = ("denoiser", "criterion")


def describe(model: DictConfig) -> dict[str, Any]:
    """What prediction needs of a model's config, as dicts, lists, numbers and strings."""
    settings = OmegaConf.to_container(model, resolve=True)
    assert isinstance(settings, dict)
    architecture = _plain({key: value for key, value in settings.items() if key not in TRAINING_ONLY})
    architecture["backbone"].pop("weights", None)  # Where the training started is not part of the architecture.
    return architecture


def build(node: Any) -> Any:
    """The model that `describe` described, with random weights."""
    if not isinstance(node, dict):
        return node
    arguments = {key: build(value) for key, value in node.items() if key != "part"}
    part = PARTS.get(node["part"])
    if part is None:
        raise UserError(f"Its model has a part of its author's own, {node['part']}; only its config can build that.")
    if part is modeling.TimmBackbone:
        arguments["weights"] = "random"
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
        plain["part"] = name if path.startswith(modeling.__name__) and name in PARTS else path
    return plain
