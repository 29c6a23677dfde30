"""The sampling step of multi-scale deformable attention (Deformable DETR's MSDeformAttn)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def split_heads(levels: Sequence[Tensor], heads: int) -> list[Tensor]:
    """(B, C, H, W) maps as (B * heads, C / heads, H, W). This may copy, so do it once for all layers."""
    return [level.unflatten(1, (heads, -1)).flatten(0, 1) for level in levels]


def deformable_sample(values: Sequence[Tensor], points: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums of bilinear samples, with half-pixel centres and zeros outside the maps.

    Args:
        values: one map a level, from `split_heads`.
        points: (B, Q, heads, levels, P, 2) as (x, y), in shares of each level's map.
        weights: (B, Q, heads, levels, P).

    Returns:
        (B, Q, C).
    """
    batch, queries = points.shape[:2]
    grids = (2 * points - 1).permute(3, 0, 2, 4, 1, 5).flatten(1, 2)  # (levels, B * heads, P, Q, 2)
    weights = weights.permute(3, 0, 2, 4, 1).flatten(1, 2).contiguous()
    sums = [
        (F.grid_sample(value, grid, align_corners=False) * weight[:, None]).sum(2)
        for value, grid, weight in zip(values, grids.contiguous(), weights, strict=True)
    ]
    return torch.stack(sums).sum(0).view(batch, -1, queries).transpose(1, 2)
