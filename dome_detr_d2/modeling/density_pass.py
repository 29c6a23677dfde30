"""The density pass: a small network that sees every pixel and says where the detector should look. Not in the paper."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..ops.boxes import box_cxcywh_to_xyxy
from .layers import conv_relu
from .structures import Targets

CELL = 8  # The map's stride in pixels.
REACH = 80  # No cell sees a pixel that is farther from it than this.
_CELLS_PER_OBJECT = 16  # A smaller object weighs as much as this many cells, since it is no less wanted.


class DensityPass(nn.Module):
    """Predicts which cells of 8 px an object reaches into. It shares no weights with the detector.

    Attributes:
        threshold: the probability from which the detector looks at a place. It is 0, for everywhere, until it has been
            calibrated, and again once the weights change.
    """

    threshold: Tensor

    def __init__(self, *, channels: int) -> None:
        super().__init__()
        self.register_buffer("threshold", torch.zeros(()))
        fine, coarse = channels // 2, channels * 3 // 2
        self.detail = nn.Sequential(
            nn.Conv2d(3, fine, 4, stride=4),
            conv_relu(fine, fine),
            conv_relu(fine, channels, stride=2),
            conv_relu(channels, channels),
        )
        self.context = nn.Sequential(
            conv_relu(channels, coarse, stride=2), conv_relu(coarse, coarse), conv_relu(coarse, channels)
        )
        self.head = nn.Sequential(conv_relu(channels, channels), nn.Conv2d(channels, 1, 1))
        nn.init.constant_(self.head[-1].get_parameter("bias"), -3.0)  # Most of an image is empty.

    def forward(self, images: Tensor) -> Tensor:
        """Logits (B, rows, columns) for RGB images (B, 3, height, width) from 0 to 255."""
        height, width = images.shape[2:]
        images = F.pad(images, (0, -width % (2 * CELL), 0, -height % (2 * CELL)))
        x = self.detail(images.contiguous(memory_format=torch.channels_last) / 255)
        x = x + F.interpolate(self.context(x), scale_factor=2)
        return self.head(x)[:, 0, : -(-height // CELL), : -(-width // CELL)].float()

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        self.threshold.zero_()
        logits = self(images)
        x0, y0, x1, y1 = box_cxcywh_to_xyxy(targets.boxes)[..., None].unbind(-2)
        rows, columns = _reached(y0, y1, images.shape[2]), _reached(x0, x1, images.shape[3])
        cells = rows.sum(2, keepdim=True) * columns.sum(2, keepdim=True)
        weights = (_CELLS_PER_OBJECT / cells.clamp(min=1)).clamp(min=1) * targets.valid[..., None]
        weight = (rows * weights).mT @ columns
        return F.binary_cross_entropy_with_logits(logits, (weight > 0).float(), weight.clamp(min=1))


def _reached(low: Tensor, high: Tensor, length: int) -> Tensor:
    """Which cells (B, N, cells) along an axis of `length` px each span (B, N, 1) reaches into, as 0 or 1."""
    starts = torch.arange(0, length, CELL, device=low.device)
    return ((low * length < starts + CELL) & (high * length > starts)).float()
