"""Every name that an earlier release stored in a checkpoint or a config.yaml, with what it has become."""

import re
from typing import Any

import torch
from torch import Tensor

_PACKAGE = "dome_detr_d2."

# A config names a class by its import path, and a checkpoint names a part by its class.
CLASSES = {
    "data.crops.ObjectCrop": "data.transforms.ObjectCrop",
    "data.preprocessing.Preprocessing": "modeling.Preprocessing",
    "data.registration.get_records": "data.get_records",
    "data.views.RandomView": "data.transforms.RandomView",
    "engine.muon.Muon": "solver.Muon",
    "engine.optimizer.parameter_groups": "solver.parameter_groups",
    "engine.optimizer.with_warmup": "solver.with_warmup",
    "modeling.Fusion": "modeling.HybridEncoder",
    "Fusion": "HybridEncoder",
}
ARGUMENTS = {"width": "embed_dim", "rendering": "band_selection"}  # Of our own classes.
MOVED_KEY = ("dataloader.preprocessing", "model.preprocessing")
TENSORS = {
    r"(neck\.mwas)\.place_code": r"\1.position_embedding",
    r"(neck\.defe\.gate)\.squeeze": r"\1.fc1",
    r"(neck\.defe\.gate)\.excite": r"\1.fc2",
}
# What a file that lacks these behaved like.
ADDED_ARGUMENTS = {
    "DeFE": {"absolute": False, "channels": None},
    "DensityPass": {"sizes": False},
    "TimmBackbone": {"weights": "random"},
}
ADDED_SETTINGS = {
    "eval_precision": "tf32",
    "eval_exhaustive": False,
    "eval_scale": None,
    "sync_batch_norm": "always",
    "amp": {"enabled": True},
    "ddp": {"broadcast_buffers": False},
    "hooks": [],
    "writers": [],
}
ADDED_TENSORS = {"backbone.pixel_mean": torch.zeros(3, 1, 1), "backbone.pixel_std": torch.ones(3, 1, 1)}


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """A whole config, as plain containers with their references unresolved."""
    config = migrate_parts(config)
    if "preprocessing" in config.get("dataloader", {}) and "model" in config:
        config["model"]["preprocessing"] = config["dataloader"].pop("preprocessing")
    return config | ({"train": ADDED_SETTINGS | config["train"]} if "train" in config else {})


def migrate_parts(node: Any, above: tuple[Any, ...] = ()) -> Any:
    """A config, or a checkpoint's architecture. `above` are the containers around `node`, the nearest first."""
    if isinstance(node, str):
        # A relative reference may be to the `width` of a user's part, which keeps its name.
        ours = [r"\." * dots for dots, x in enumerate(above, start=1) if isinstance(x, dict) and _is_our_call(x)]
        places = "|".join([r"model\.", *ours])
        return re.sub(rf"(\$\{{(?:{places}))width\}}", r"\1embed_dim}", node).replace(*MOVED_KEY)
    if not isinstance(node, dict):
        return [migrate_parts(item, (node, *above)) for item in node] if isinstance(node, list) else node
    node = {key: migrate_parts(value, (node, *above)) for key, value in node.items()}
    if isinstance(target := node.get("_target_"), str) and (new := CLASSES.get(target.removeprefix(_PACKAGE))):
        node["_target_"] = _PACKAGE + new
    if is_our_part := isinstance(part := node.get("part"), str) and "." not in part:
        node = ADDED_ARGUMENTS.get(part, {}) | node | {"part": CLASSES.get(part, part)}
    if is_our_part or _is_our_call(node):
        node |= {new: node.pop(old) for old, new in ARGUMENTS.items() if old in node}
    return node


def _is_our_call(node: dict[str, Any]) -> bool:
    target = node.get("_target_")
    return str(getattr(target, "__module__", target)).startswith(_PACKAGE)


def migrate_key(key: str) -> str:
    """That of an override: a run is resumed by repeating its command."""
    return ".".join(ARGUMENTS.get(name, name) for name in key.replace(*MOVED_KEY).split("."))


def migrate_weights(weights: dict[str, Tensor], expected: dict[str, Tensor]) -> dict[str, Tensor]:
    """For a model whose state dict is `expected`."""
    migrated = {key: tensor for key, tensor in ADDED_TENSORS.items() if key in expected}
    for key, tensor in weights.items():
        for old, new in TENSORS.items():
            if key not in expected and (renamed := re.sub(old, new, key)) in expected:
                key = renamed
                tensor = tensor[..., None, None] if expected[key].ndim == tensor.ndim + 2 else tensor
        migrated[key] = tensor
    return migrated
