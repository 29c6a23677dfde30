"""Running a trained model on whole images."""

from .detector import Detector
from .network import TorchNetwork
from .predictor import Predictor

__all__ = ["Detector", "Predictor", "TorchNetwork"]
