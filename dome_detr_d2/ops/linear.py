"""`F.linear`, made faster for large inputs on a CPU."""

import torch
from torch import Tensor
from torch.nn import functional as F

_FEWEST_PRODUCTS = 30_000_000  # Below this, setting up a convolution for a new shape costs more than it saves.


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`. A large one on a CPU runs as a 1x1 convolution: oneDNN uses AVX-512 on AMD too, and MKL does not."""
    if torch.compiler.is_compiling() or not x.is_cpu or x.numel() * len(weight) < _FEWEST_PRODUCTS:
        return F.linear(x, weight, bias)
    row = x.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
    return F.conv2d(row, weight[..., None, None], bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
