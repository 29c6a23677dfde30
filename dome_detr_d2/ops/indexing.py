"""Picking a different set of rows from each image of a batch."""

from typing import cast

import torch
from torch import Tensor


def take(rows: Tensor, index: Tensor) -> Tensor:
    """Rows `index` (B, K) of `rows` (B, N, ...), as (B, K, ...)."""
    trailing = rows.shape[2:]
    return rows.gather(1, index.view(*index.shape, *[1] * len(trailing)).expand(-1, -1, *trailing))


def take_across(parts: list[Tensor], index: Tensor) -> Tensor:
    """`take` from the concatenation of `parts` (B, N, C), without making it."""
    taken, start = parts[0].new_zeros(()), 0
    for part in parts:
        within = (index - start).clamp(0, part.shape[1] - 1)
        taken = torch.where((index >= start)[..., None], take(part, within), taken)
        start += part.shape[1]
    return taken


def compact(mask: Tensor, bucket: int = 1) -> tuple[Tensor, Tensor]:
    """Where each row of `mask` (B, N) is true, in order, padded to the longest row. Waits for the device once.

    Args:
        bucket: the length is rounded up to a multiple of this, or to N.

    Returns:
        The indices (B, K), distinct within a row, and which of them are not padding.
    """
    length = longest = mask.shape[1]
    if bucket < length:
        most = mask.sum(1).max().add(bucket - 1).floor_divide(bucket).mul(bucket).clamp(bucket, length)
        longest = cast(int, most.item())  # Not int(), which would fix the count in an export.
        torch._check(longest >= bucket)
        torch._check(longest <= length)
    # The sort keys are all distinct, because runtimes break ties differently.
    index = (mask * length - torch.arange(length, device=mask.device)).topk(longest).indices
    return index, mask.gather(1, index)
