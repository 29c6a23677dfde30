"""D-FINE's hybrid encoder: AIFI, attention on the coarsest level, then CCFM, top-down and bottom-up GELAN blocks."""

import torch
from detectron2.layers import Conv2d
from torch import Tensor, nn
from torch.nn import functional as F

from ..layers import EncoderLayer, conv_norm, sine_position_embedding, to_map, to_tokens
from ..structures import STRIDES


class RepVGGBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.wide = conv_norm(channels, channels, 3)
        self.narrow = conv_norm(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.wide(x) + self.narrow(x))


class CSPStage(nn.Module):
    def __init__(self, inputs: int, channels: int, depth: int) -> None:
        super().__init__()
        self.main = conv_norm(inputs, channels, silu=True)
        self.bottlenecks = nn.Sequential(*(RepVGGBlock(channels) for _ in range(depth)))
        self.bypass = conv_norm(inputs, channels, silu=True)
        self.output = conv_norm(channels, channels, 3, silu=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.bottlenecks(self.main(x)) + self.bypass(x))


class GELAN(nn.Module):
    """YOLOv9's RepNCSPELAN4 block, which fuses a neighbouring level into a level."""

    def __init__(self, channels: int, hidden: int, depth: int) -> None:
        super().__init__()
        self.entry = conv_norm(2 * channels, 2 * channels, silu=True)
        self.first = CSPStage(channels, hidden, depth)
        self.second = CSPStage(hidden, hidden, depth)
        self.output = conv_norm(2 * channels + 2 * hidden, channels, silu=True)

    def forward(self, neighbour: Tensor, level: Tensor) -> Tensor:
        x = _conv_of_concat(self.entry, neighbour, level)
        # Cut with the channels last, so that the gradient keeps that layout.
        first = self.first(to_map(to_tokens(x)[..., x.shape[1] // 2 :], like=x))
        return _conv_of_concat(self.output, x, torch.cat([first, self.second(first)], dim=1))


def _conv_of_concat(conv: Conv2d, a: Tensor, b: Tensor) -> Tensor:
    """Computes the 1x1 `conv(cat([resize(a), b]))` without making the concatenation, which would be very large.

    A 1x1 convolution commutes with resizing, so the half for a coarser `a` runs on a quarter of the pixels.
    """
    a_weight, b_weight = conv.weight.split([a.shape[1], b.shape[1]], dim=1)
    a = F.conv2d(a, a_weight)
    if a.shape[2:] != b.shape[2:]:
        # CUDA's autocast resizes in float32.
        a = F.interpolate(a, b.shape[2:], mode="bilinear", align_corners=True).to(a.dtype)
    x = F.conv2d(b, b_weight, conv.bias).add_(a)
    return conv.activation(x if conv.norm is None else conv.norm(x))  # Folding removes the norm.


class HybridEncoder(nn.Module):
    """Mixes the four levels. `hidden` and `depth` size the GELAN blocks; `heads` and `feedforward` the attention."""

    def __init__(self, *, embed_dim: int, hidden: int, depth: int, heads: int, feedforward: int) -> None:
        super().__init__()
        steps = range(len(STRIDES) - 1)
        self.encoder = EncoderLayer(embed_dim, heads, feedforward, nn.GELU)
        self.laterals = nn.ModuleList(conv_norm(embed_dim, embed_dim) for _ in steps)
        self.top_down = nn.ModuleList(GELAN(embed_dim, hidden, depth) for _ in steps)
        self.downsamples = nn.ModuleList(
            nn.Sequential(
                conv_norm(embed_dim, embed_dim), conv_norm(embed_dim, embed_dim, 3, stride=2, groups=embed_dim)
            )
            for _ in steps
        )
        self.bottom_up = nn.ModuleList(GELAN(embed_dim, hidden, depth) for _ in steps)

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        """Maps from the finest to the coarsest, in and out."""
        x = self._aifi(levels[-1])
        coarser = []
        for lateral, block, level in zip(self.laterals, self.top_down, levels[-2::-1], strict=True):
            coarser.append(lateral(x))
            x = block(coarser[-1], level)

        fused = [x]
        for downsample, block, level in zip(self.downsamples, self.bottom_up, coarser[::-1], strict=True):
            fused.append(block(downsample(fused[-1]), level))
        return fused

    def _aifi(self, p5: Tensor) -> Tensor:
        channels, height, width = p5.shape[1:]
        index = torch.arange(height * width, device=p5.device)
        return to_map(
            self.encoder(to_tokens(p5), sine_position_embedding(index // width, index % width, channels)), like=p5
        )
