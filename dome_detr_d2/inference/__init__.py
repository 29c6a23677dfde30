"""Running a trained model on whole images."""

from ..modeling.tiling.detector import Detector
from ..modeling.tiling.network import TorchNetwork
from .predictor import Predictor

__all__ = ["Detector", "Predictor", "TorchNetwork"]
