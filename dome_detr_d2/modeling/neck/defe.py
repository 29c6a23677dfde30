"""DeFE, the Density-Focal Extractor (section 3.2, equations 1-3)."""

import torch
from timm.layers import SqueezeExcite
from torch import Tensor, nn
from torch.nn import functional as F

from ..structures import Size


class SeparableBlock(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation, groups=channels)
        self.pointwise = nn.Conv2d(channels, channels, 1)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.pointwise(self.depthwise(x)).relu())


class DeFE(nn.Module):
    """Predicts where the objects are from the finest level, P2.

    Args:
        absolute: the paper divides each image's map by its maximum, so an empty tile looks as full as a crowded one.
            An absolute map is left as it is, and is trained on `peak_target`.
        channels: its own width, if that is not `embed_dim`.
    """

    def __init__(self, *, embed_dim: int, absolute: bool = False, channels: int | None = None) -> None:
        super().__init__()
        self.absolute = absolute
        channels = channels or embed_dim
        self.entry = nn.Conv2d(embed_dim, channels, 1)
        self.context = nn.Sequential(*(SeparableBlock(channels, dilation) for dilation in (1, 2, 3)))
        self.gate = SqueezeExcite(channels, rd_channels=channels // 8)  # On the global average of equation 2.
        self.detail = nn.Sequential(*(SeparableBlock(channels, 1) for _ in range(2)))
        self.head = nn.Conv2d(channels, channels // 2, 3, padding=1)
        self.output = nn.Conv2d(channels // 2, 1, 1)
        if absolute:
            nn.init.constant_(self.output.get_parameter("bias"), -2.5)  # Most of an image is empty.

    def forward(self, p2: Tensor, image_size: Size) -> Tensor:
        """The density map (B, height, width) at the image's size, from 0 to 1."""
        # Pooling commutes with the 1x1 convolution, and going first leaves it a quarter of the work.
        x = self.entry(F.avg_pool2d(p2, 2, ceil_mode=True))
        logits = self._logits(self.detail(self.gate(self.context(x)))).float()
        density = F.interpolate(logits, scale_factor=4, mode="bilinear").sigmoid()
        density = F.interpolate(density, scale_factor=2, mode="bilinear")[:, 0]
        # Strides round a size up or down; a negative padding crops.
        density = F.pad(density, (0, image_size[1] - density.shape[2], 0, image_size[0] - density.shape[1]))
        return density if self.absolute else density / density.amax((1, 2), keepdim=True).clamp(min=1e-12)

    def _logits(self, x: Tensor) -> Tensor:
        """`output(head(x))` as one convolution with one output channel, as nothing non-linear lies between them."""
        mix = self.output.weight.flatten(1)
        weight = torch.tensordot(mix, self.head.weight, dims=1)
        bias = F.linear(self.head.get_parameter("bias"), mix, self.output.bias)
        return F.conv2d(x, weight, padding=1) + bias  # Inductor 2.10 fails on a computed bias inside the convolution.
