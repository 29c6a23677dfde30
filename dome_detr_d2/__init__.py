"""Dome-DETR, a tiny-object detector, as a Detectron2 project."""

from importlib import import_module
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
    from . import model_zoo
    from .api import evaluate, export, inspect, predict, train
    from .checkpoint import register_part
    from .config.building import load_model
    from .inference import Predictor

__version__ = "0.4.0"
__all__ = [
    "Predictor",
    "UserError",
    "evaluate",
    "export",
    "inspect",
    "load_model",
    "model_zoo",
    "predict",
    "register_part",
    "train",
]

_MODULES = {"Predictor": "inference", "load_model": "config.building", "register_part": "checkpoint"}


def __getattr__(name: str) -> Any:
    # PyTorch takes seconds to import, which `dome-detr --help` should not wait for.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "model_zoo":
        return import_module(".model_zoo", __name__)
    return getattr(import_module(f".{_MODULES.get(name, 'api')}", __name__), name)
