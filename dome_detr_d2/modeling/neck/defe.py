"""DeFE, the Density-Focal Extractor (section 3.2, equations 1-3)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..structures import Size


class SeparableBlock(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, groups=width)
        self.pointwise = nn.Conv2d(width, width, 1)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.pointwise(self.depthwise(x)).relu())


class ChannelGate(nn.Module):
    """Squeeze and excite, on the global average of equation 2."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(width, width // 8)
        self.excite = nn.Linear(width // 8, width)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.excite(self.squeeze(x.mean((2, 3))).relu()).sigmoid()[..., None, None]


class DeFE(nn.Module):
    """Predicts where the objects are from the finest level, P2.

    Args:
        absolute: the paper divides each image's map by its maximum, so an empty tile looks as full as a crowded one.
            An absolute map is left as it is, and is trained on `peak_target`.
    """

    def __init__(self, *, width: int, absolute: bool = False) -> None:
        super().__init__()
        self.absolute = absolute
        self.entry = nn.Conv2d(width, width, 1)
        self.context = nn.Sequential(*(SeparableBlock(width, dilation) for dilation in (1, 2, 3)))
        self.gate = ChannelGate(width)
        self.detail = nn.Sequential(*(SeparableBlock(width, 1) for _ in range(2)))
        self.head = nn.Conv2d(width, width // 2, 3, padding=1)
        self.output = nn.Conv2d(width // 2, 1, 1)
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
