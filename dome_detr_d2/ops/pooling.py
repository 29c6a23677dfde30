"""The stem's max-pool, made faster for prediction on a CPU."""

import torch
from torch import Tensor
from torch.nn import functional as F


def max_of_2x2(x: Tensor) -> Tensor:
    """`F.max_pool2d(x, 2, stride=1)`, which on a CPU spends most of its time on indices for a backward pass."""
    if torch.compiler.is_compiling() or not x.is_cpu or x.requires_grad:
        return F.max_pool2d(x, kernel_size=2, stride=1)
    x = torch.maximum(x[..., 1:, :], x[..., :-1, :])
    return torch.maximum(x[..., 1:], x[..., :-1])
