"""Picking a different set of rows from each image of a batch."""

import torch
from torch import Tensor


def take(rows: Tensor, index: Tensor) -> Tensor:
    """Rows `index` (B, K) of `rows` (B, N, ...), as (B, K, ...)."""
    trailing = rows.shape[2:]
    return rows.gather(1, index.view(*index.shape, *[1] * len(trailing)).expand(-1, -1, *trailing))


def compact(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Where each row of `mask` (B, N) is true, in order, padded to the longest row. Waits for the device once.

    Returns:
        The indices (B, K), distinct within a row, and which of them are not padding.
    """
    longest = int(mask.sum(1).max())
    index = torch.argsort((~mask).byte(), dim=1, stable=True)[:, :longest].contiguous()
    return index, mask.gather(1, index)
