"""Box arithmetic on tensors of shape (..., 4). Leading dimensions broadcast, so `a[:, None]` and `b` give all pairs."""

import torch
from torch import Tensor

_SMALLEST_AREA = 1e-16  # Far below one pixel as a share of any image.


def box_cxcywh_to_xyxy(boxes: Tensor) -> Tensor:
    """(cx, cy, w, h) to (x0, y0, x1, y1). An inverted box, which the decoder can produce, comes out empty."""
    centre, half = boxes[..., :2], boxes[..., 2:].clamp(min=0) / 2
    return torch.cat([centre - half, centre + half], dim=-1)


def box_xyxy_to_cxcywh(corners: Tensor) -> Tensor:
    """(x0, y0, x1, y1) to (cx, cy, w, h)."""
    low, high = corners[..., :2], corners[..., 2:]
    return torch.cat([(low + high) / 2, high - low], dim=-1)


def inverse_sigmoid(boxes: Tensor) -> Tensor:
    """The inverse of the sigmoid, finite at 0 and 1."""
    return torch.logit(boxes, eps=1e-5)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of (x0, y0, x1, y1) boxes."""
    intersection, union = _intersection_and_union(a, b)
    return intersection / union


def generalized_iou(a: Tensor, b: Tensor) -> Tensor:
    """GIoU of (x0, y0, x1, y1) boxes. torchvision's and fvcore's wait for the device, and do not broadcast."""
    intersection, union = _intersection_and_union(a, b)
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = a.unbind(-1), b.unbind(-1)
    hull = (ax1.maximum(bx1) - ax0.minimum(bx0)) * (ay1.maximum(by1) - ay0.minimum(by0))
    return intersection / union + union / hull.clamp(min=_SMALLEST_AREA) - 1


def _intersection_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    # One coordinate at a time, each contiguous: a last axis of 2 would keep all-pairs arithmetic from vectorising.
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = a.movedim(-1, 0).contiguous(), b.movedim(-1, 0).contiguous()
    intersection = (ax1.minimum(bx1) - ax0.maximum(bx0)).relu() * (ay1.minimum(by1) - ay0.maximum(by0)).relu()
    areas = (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0)
    return intersection, (areas - intersection).clamp(min=_SMALLEST_AREA)
