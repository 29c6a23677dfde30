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
    """The pyramid as every layer samples it."""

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
    """Each head reads its own channels of the pyramid at a few points around the query's box. No projections."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.offsets = zero_linear(width, heads * len(STRIDES) * POINTS * 2)
        self.weights = zero_linear(width, heads * len(STRIDES) * POINTS)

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
    def __init__(self, width: int, heads: int, feedforward: int) -> None:
        super().__init__()
        self.attention = SelfAttention(width, heads)
        self.attention_norm = nn.LayerNorm(width)
        self.sampler = DeformableAttention(width, heads)
        self.gate = zero_linear(2 * width, 2 * width)
        self.gate_norm = nn.LayerNorm(width)
        self.feedforward = MLP(width, feedforward, width)
        self.feedforward_norm = nn.LayerNorm(width)
        init_xavier(self.feedforward)

    def forward(self, x: Tensor, position: Tensor, boxes: Tensor, memory: Memory, visible: Tensor) -> Tensor:
        x = self.attention_norm(x + self.attention(x, position, visible))
        sampled = self.sampler(x + position, boxes, memory)
        keep, admit = self.gate(torch.cat([x, sampled], dim=-1)).sigmoid().chunk(2, dim=-1)
        x = self.gate_norm(keep * x + admit * sampled)
        return self.feedforward_norm(x + self.feedforward(x))
