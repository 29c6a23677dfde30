"""The file format. docs/checkpoints.md describes it."""

import pickle
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import instantiate
from omegaconf import DictConfig

from ..errors import UserError
from ..io.files import PathLike, atomic_write, check_format_version, local_file
from ..migrations import migrate_parts
from ..modeling.tiling.preprocessing import WHOLE_IMAGES, Preprocessing
from ..structures.classes import Classes
from .architecture import describe
from .checkpoint import Checkpoint
from .released import from_released

FORMAT_VERSION = 6  # `migrations` has what differs in earlier ones.
_CLASS_BIAS = "queries.class_head.bias"


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    contents = {
        "format_version": FORMAT_VERSION,
        "model": checkpoint.weights,
        "architecture": checkpoint.architecture,
        "class_names": list(checkpoint.classes.names),
        "category_ids": list(checkpoint.classes.ids),
        "preprocessing": asdict(checkpoint.preprocessing),
        "training": checkpoint.training,
        "scores": checkpoint.scores,
        "image_sides": checkpoint.image_sides,
    }
    with atomic_write(path) as file:
        torch.save(contents, file)


def read_checkpoint(path: PathLike, annotated: Classes | None = None, model: DictConfig | None = None) -> Checkpoint:
    """Reads one of ours, one of the authors', or the weights that Detectron2's checkpointer saved.

    Args:
        annotated: the classes of the dataset at hand, for a file that does not state its own.
        model: the config of the model, for such weights.
    """
    contents = _load(path)
    if "format_version" not in contents:
        if isinstance(weights := contents.get("model", contents), dict) and _CLASS_BIAS in weights:
            return _from_weights(weights, str(path), annotated, model)
        return from_released(contents, str(path), annotated)
    check_format_version(contents["format_version"], FORMAT_VERSION, path)
    try:
        return Checkpoint(
            weights=contents["model"],
            architecture=migrate_parts(contents["architecture"]),
            classes=Classes(tuple(contents["class_names"]), tuple(contents["category_ids"])),
            preprocessing=Preprocessing(**contents["preprocessing"]),
            training=contents.get("training"),
            scores=contents.get("scores"),
            image_sides=contents.get("image_sides"),
            source=str(path),
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a whole checkpoint: {error} is missing or wrong.") from error


def _from_weights(weights: dict, source: str, classes: Classes | None, model: DictConfig | None) -> Checkpoint:
    if model is None:
        raise UserError(
            f"{source} is neither one of our checkpoints nor one of the authors', but holds our weights, as "
            "Detectron2's checkpointer saves them. Pass its config too: --config-file, or config= in Python."
        )
    ids = tuple(range(len(weights[_CLASS_BIAS])))
    classes = classes if classes and len(classes) == len(ids) else Classes(tuple(map(str, ids)), ids)
    preprocessing = instantiate(model.get("preprocessing")) or WHOLE_IMAGES
    architecture = describe(model)
    if architecture.get("density_pass") and "density_pass.threshold" not in weights:  # They are an earlier release's.
        del architecture["density_pass"]
        preprocessing = replace(preprocessing, region_tiles=1)
    elif architecture.get("density_pass"):
        architecture["density_pass"]["sizes"] = "density_pass.size_head.bias" in weights
    return Checkpoint(
        weights=weights, architecture=architecture, classes=classes, preprocessing=preprocessing, source=source
    )


def _load(path: PathLike) -> dict[str, Any]:
    file = local_file(path, "Checkpoint")
    try:
        contents = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is not a checkpoint of plain tensors and data. Anything else could run code, so it is not opened."
        ) from error
    except Exception as error:  # A damaged file fails in many ways, none of them documented.
        raise UserError(f"{path} is damaged or is not a PyTorch checkpoint.") from error
    if not isinstance(contents, dict):
        raise UserError(f"{path} is not a Dome-DETR checkpoint.")
    return contents
