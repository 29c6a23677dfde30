"""The file format. docs/checkpoints.md describes it."""

import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ..errors import UserError
from ..io.files import PathLike, atomic_write, check_format_version, local_file
from ..modeling.tiling.preprocessing import Preprocessing
from ..structures.classes import Classes
from .checkpoint import Checkpoint
from .released import from_released

FORMAT_VERSION = 2  # Version 1 lacks the preprocessing's bands and levels, whose defaults are right for it.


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


def read_checkpoint(path: PathLike, annotated: Classes | None = None) -> Checkpoint:
    """Reads one of ours or one of the authors'.

    Args:
        annotated: the classes of the annotation file at hand, which settle how a released AI-TOD model numbers them.
    """
    contents = _load(path)
    if "format_version" not in contents:
        return from_released(contents, str(path), annotated)
    check_format_version(contents["format_version"], FORMAT_VERSION, path)
    try:
        if (defe := contents["architecture"].get("neck", {}).get("defe")) and defe["part"] == "DeFE":
            defe.setdefault("absolute", False)  # Files need not state it.
        return Checkpoint(
            weights=contents["model"],
            architecture=contents["architecture"],
            classes=Classes(tuple(contents["class_names"]), tuple(contents["category_ids"])),
            preprocessing=Preprocessing(**contents["preprocessing"]),
            training=contents.get("training"),
            scores=contents.get("scores"),
            image_sides=contents.get("image_sides"),
            source=str(path),
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a whole checkpoint: {error} is missing or wrong.") from error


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
