"""Scoring detections: protocols as data, and one evaluator for all of them."""

from .evaluator import TinyObjectEvaluator
from .protocols import PROTOCOLS, Protocol
from .scoring import Scores, score

__all__ = ["PROTOCOLS", "Protocol", "Scores", "TinyObjectEvaluator", "score"]
