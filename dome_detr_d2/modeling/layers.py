"""Small blocks that the neck and the decoder share."""

import math
from contextlib import nullcontext
from itertools import pairwise

import torch
from detectron2.layers import Conv2d
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..ops.linear import linear

# Not cuDNN's, which recent GPUs prefer: it builds a plan for each new shape, and our shapes follow the images.
ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def conv_norm(inputs: int, outputs: int, kernel: int = 1, *, silu: bool = False, **options: int) -> Conv2d:
    """Convolution, BatchNorm and, if asked, SiLU."""
    norm, activation = nn.BatchNorm2d(outputs), nn.SiLU() if silu else None
    return Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, norm=norm, activation=activation, **options)


def conv_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> Conv2d:
    conv = conv_norm(inputs, outputs, kernel, stride=stride)
    conv.activation = nn.ReLU()
    return conv


def class_head(embed_dim: int, num_classes: int) -> nn.Linear:
    """A linear classifier that starts at the focal loss's prior probability of 0.01."""
    head = nn.Linear(embed_dim, num_classes)
    nn.init.constant_(head.bias, -math.log(99))
    return head


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def init_xavier(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)


def in_float32(module: nn.Module, x: Tensor) -> Tensor:
    """`module(x)` at full precision, under autocast too."""
    with torch.autocast(x.device.type, enabled=False):
        return module(x.float())


def to_tokens(features: Tensor) -> Tensor:
    """(B, C, height, width) as (B, height * width, C)."""
    # Not flatten(2).transpose(1, 2): after that, torch 2.10 gets BatchNorm's gradient wrong for one image on the CPU.
    return features.permute(0, 2, 3, 1).flatten(1, 2)


def to_map(tokens: Tensor, like: Tensor) -> Tensor:
    """The inverse of `to_tokens`."""
    return tokens.unflatten(1, like.shape[2:]).permute(0, 3, 1, 2)


def sine_position_embedding(rows: Tensor, columns: Tensor, embed_dim: int) -> Tensor:
    """The position embedding (..., embed_dim) of tokens at whole-numbered rows and columns."""
    frequencies = 10000.0 ** (-torch.arange(embed_dim // 4, device=rows.device) / (embed_dim // 4))
    y, x = rows[..., None] * frequencies, columns[..., None] * frequencies
    return torch.cat([y.sin(), y.cos(), x.sin(), x.cos()], dim=-1)


class Residual(nn.Module):
    """One 3x3 convolution with a shortcut, which folds into its kernel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = conv_norm(channels, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.conv(x), inplace=True)


class MLP(nn.Module):
    """Linear layers of the given sizes, with an activation between them."""

    def __init__(self, *sizes: int, activation: type[nn.Module] = nn.ReLU, start_at_zero: bool = False) -> None:
        super().__init__()
        hidden = [Linear(inputs, outputs) for inputs, outputs in pairwise(sizes[:-1])]
        last = (zero_linear if start_at_zero else Linear)(sizes[-2], sizes[-1])
        self.layers = nn.ModuleList([*hidden, last])
        self.activation = activation()

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = self.activation(layer(x))
        return last(x)


class SelfAttention(nn.Module):
    """Multi-head attention that adds the position embedding to the queries and keys, but not to the values."""

    def __init__(self, embed_dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = zero_linear(embed_dim, 3 * embed_dim)
        self.output = Linear(embed_dim, embed_dim)
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, x: Tensor, position: Tensor, visible: Tensor | None = None) -> Tensor:
        """`x` is (batch, tokens, C). `visible`, the attention mask, broadcasts to (batch, queries, keys)."""
        sizes = [2 * x.shape[-1], x.shape[-1]]
        weights, biases = self.qkv.weight.split(sizes), self.qkv.bias.split(sizes)
        query, key = linear(x + position, weights[0], biases[0]).chunk(2, dim=-1)
        value = linear(x, weights[1], biases[1])
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in (query, key, value))
        # An additive mask: a boolean one is exported with a NaN check that keeps runtimes from fusing the attention.
        mask = None if visible is None else torch.where(visible[:, None], 0.0, -torch.inf).to(query.dtype)
        with sdpa_kernel(ATTENTION_BACKENDS) if query.is_cuda else nullcontext():
            attended = F.scaled_dot_product_attention(query, key, value, mask)
        return self.output(attended.transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    """A post-norm transformer layer."""

    def __init__(self, embed_dim: int, heads: int, feedforward: int, activation: type[nn.Module]) -> None:
        super().__init__()
        self.attention = SelfAttention(embed_dim, heads)
        self.attention_norm = nn.LayerNorm(embed_dim)
        self.feedforward = MLP(embed_dim, feedforward, embed_dim, activation=activation)
        self.feedforward_norm = nn.LayerNorm(embed_dim)

    def forward(self, x: Tensor, position: Tensor, visible: Tensor | None = None) -> Tensor:
        x = self.attention_norm(x + self.attention(x, position, visible))
        return self.feedforward_norm(x + self.feedforward(x))
