"""One square anchor for each token of the pyramid."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from ..structures import STRIDES, Size


@dataclass(frozen=True)
class Anchors:
    boxes: Tensor  # (T, 4)
    eligible: Tensor  # (T,) bool: far enough from the border to become a query
    num_eligible: int


@lru_cache(maxsize=16)
def make_anchors(
    shapes: tuple[Size, ...], image_size: Size, side: float, border: float, device: torch.device
) -> Anchors:
    """Anchors of `side` pixels on the finest level, doubling with each level, in the order of the tokens.

    Tokens whose centre is `border` pixels or less from the image's edge are not eligible. In an image too small to
    have any others, the innermost are.
    """
    levels = []
    for (height, width), stride in zip(shapes, STRIDES, strict=True):
        centres = (torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1) + 0.5) * stride
        levels.append(torch.cat([centres, torch.full_like(centres, side * stride / STRIDES[0])], dim=1))
    pixels = torch.cat(levels)

    extent = torch.tensor(image_size[::-1])
    inset = torch.minimum(pixels[:, :2], extent - pixels[:, :2]).amin(1)
    eligible = (inset > border) | (inset == inset.max())
    boxes = torch.cat([pixels[:, :2] / extent, (pixels[:, 2:] / extent).clamp(max=0.99)], dim=1)
    return Anchors(boxes.to(device), eligible.to(device), int(eligible.sum()))
