"""Prediction: on images from Python, and as a job over many files."""

from .predictor import Predictor

__all__ = ["Predictor"]
