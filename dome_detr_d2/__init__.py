"""Dome-DETR, a tiny-object detector, as a Detectron2 project."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from .errors import UserError
from .utils.openmp import limit_spinning

if find_spec("detectron2") is None:
    raise ImportError(
        "Dome-DETR needs Detectron2, which is not on PyPI. Install it with `conda install -c conda-forge detectron2`, "
        "or build it from https://github.com/facebookresearch/detectron2. In a checkout, ./run does this for you."
    )

limit_spinning()

if TYPE_CHECKING:
    from .inference import Predictor

__all__ = ["Predictor", "UserError"]


def __getattr__(name: str) -> Any:
    # PyTorch takes seconds to import, which `dome-detr --help` should not wait for.
    if name == "Predictor":
        from .inference import Predictor

        return Predictor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
