"""Pictures, as RGB arrays. Models return their intermediate results, and this package draws them."""

from .boxes import draw_detections, tallest_legend
from .panels import draw_explanation

__all__ = ["draw_detections", "draw_explanation", "tallest_legend"]
