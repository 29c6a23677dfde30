"""One layer of the deformable decoder."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...ops.deformable import deformable_sample, split_heads
from ..layers import MLP, SelfAttention, init_xavier, zero_linear
from ..structures import STRIDES, Pyramid

POINTS = 4  # For each head and level.


@dataclass
class Memory:
    """The encoder's output, prepared once for the cross-attention of all layers."""

    values: list[Tensor]
    scale: Tensor  # (levels, 1, 2): the image's (width, height) as a share of what each level's cells cover

    @classmethod
    def from_pyramid(cls, pyramid: Pyramid, heads: int) -> "Memory":
        height, width = pyramid.image_size
        scale = [
            [(width / (level.shape[3] * stride), height / (level.shape[2] * stride))]
            for level, stride in zip(pyramid.levels, STRIDES, strict=True)
        ]
        # Sampling runs in float32 under autocast too; casting here does it once instead of in every layer.
        values = split_heads([level.float() for level in pyramid.levels], heads)
        return cls(values, torch.tensor(scale).to(values[0].device, non_blocking=True))


class DeformableAttention(nn.Module):
    """Multi-scale deformable cross-attention around the reference box, with no value or output projection."""

    def __init__(self, embed_dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.offsets = zero_linear(embed_dim, heads * len(STRIDES) * POINTS * 2)
        self.weights = zero_linear(embed_dim, heads * len(STRIDES) * POINTS)

        # Each head starts out looking in its own direction, with its points at growing distances.
        angles = torch.arange(heads) * (2 * torch.pi / heads)
        directions = torch.stack([angles.cos(), angles.sin()], dim=-1)
        directions /= directions.abs().amax(-1, keepdim=True)
        distances = torch.arange(1, POINTS + 1).repeat(len(STRIDES))
        self.offsets.bias.data.copy_((directions[:, None] * distances[:, None]).flatten())

    def forward(self, x: Tensor, boxes: Tensor, memory: Memory) -> Tensor:
        shape = (*x.shape[:2], self.heads, len(STRIDES), POINTS)
        centre, size = boxes[:, :, None, None, None].chunk(2, dim=-1)
        points = centre + self.offsets(x).view(*shape, 2) * (size / (2 * POINTS))
        weights = self.weights(x).unflatten(-1, (self.heads, -1)).softmax(-1).view(shape)
        return deformable_sample(memory.values, points * memory.scale, weights)


class DecoderLayer(nn.Module):
    """Self-attention, cross-attention (`sampler`) with D-FINE's gate as its residual connection, and an FFN."""

    def __init__(self, embed_dim: int, heads: int, feedforward: int) -> None:
        super().__init__()
        self.attention = SelfAttention(embed_dim, heads)
        self.attention_norm = nn.LayerNorm(embed_dim)
        self.sampler = DeformableAttention(embed_dim, heads)
        self.gate = zero_linear(2 * embed_dim, 2 * embed_dim)
        self.gate_norm = nn.LayerNorm(embed_dim)
        self.feedforward = MLP(embed_dim, feedforward, embed_dim)
        self.feedforward_norm = nn.LayerNorm(embed_dim)
        init_xavier(self.feedforward)

    def forward(self, x: Tensor, position: Tensor, boxes: Tensor, memory: Memory, visible: Tensor) -> Tensor:
        x = self.attention_norm(x + self.attention(x, position, visible))
        sampled = self.sampler(x + position, boxes, memory)
        x_gate, sampled_gate = self.gate(torch.cat([x, sampled], dim=-1)).sigmoid().chunk(2, dim=-1)
        x = self.gate_norm(x_gate * x + sampled_gate * sampled)
        return self.feedforward_norm(x + self.feedforward(x))
