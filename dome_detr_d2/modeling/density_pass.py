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
SIZES = (-1.5, 1.75)  # Those that it learns to tell, in octaves: 1 is twice as large as the detector knows an object.
LEAST_TOLERANCE = 0.35


class SizeHead(nn.Conv2d):
    """It starts at 0, and stays so unless it is taught.

    Attributes:
        tolerance: an image whose objects seem this near the known size is not zoomed. Calibration may raise it.
    """

    tolerance: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 1, 1)
        self.register_buffer("tolerance", torch.tensor(LEAST_TOLERANCE))
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


class DensityPass(nn.Module):
    """Predicts which cells of 8 px an object reaches into. It shares no weights with the detector.

    Args:
        sizes: it also predicts how large that object is.

    Attributes:
        threshold: the probability from which the detector looks at a place. It is 0, for everywhere, until it has been
            calibrated, and again once the weights change.
    """

    threshold: Tensor

    def __init__(self, *, channels: int, sizes: bool = False) -> None:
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
        self.size_head = SizeHead(channels) if sizes else None

    def forward(self, images: Tensor) -> Tensor:
        """Logits and sizes (B, 2, rows, columns) for RGB images (B, 3, height, width) from 0 to 255."""
        height, width = images.shape[2:]
        images = F.pad(images, (0, -width % (2 * CELL), 0, -height % (2 * CELL)))
        x = self.detail(images.contiguous(memory_format=torch.channels_last) / 255)
        x = self.head[0](x + F.interpolate(self.context(x), scale_factor=2))
        logits = self.head[1](x)
        maps = torch.cat([logits, self.size_head(x) if self.size_head else torch.zeros_like(logits)], dim=1)
        # Not -(-height // CELL): ONNX rounds a negative quotient towards zero.
        return maps[:, :, : (height + CELL - 1) // CELL, : (width + CELL - 1) // CELL].float()

    def maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's probability and size, both (B, rows, columns)."""
        logits, sizes = self(images).unbind(1)
        return logits.sigmoid(), sizes

    def loss(self, images: Tensor, targets: Targets, sizes: Tensor | None = None) -> Tensor:
        """`sizes` (B, N) are the objects' own, whatever part of them the image shows."""
        self.threshold.zero_()
        logits, predicted = self(images).unbind(1)
        x0, y0, x1, y1 = box_cxcywh_to_xyxy(targets.boxes)[..., None].unbind(-2)
        rows, columns = _reached(y0, y1, images.shape[2]), _reached(x0, x1, images.shape[3])
        cells = rows.sum(2, keepdim=True) * columns.sum(2, keepdim=True)
        weights = (_CELLS_PER_OBJECT / cells.clamp(min=1)).clamp(min=1) * targets.valid[..., None]
        weight = (rows * weights).mT @ columns
        loss = F.binary_cross_entropy_with_logits(logits, (weight > 0).float(), weight.clamp(min=1))
        true = 0 if sizes is None else (rows * weights * sizes[..., None]).mT @ columns / weight.clamp(min=1)
        return loss + ((predicted - true).abs() * weight).mean()


def _reached(low: Tensor, high: Tensor, length: int) -> Tensor:
    """Which cells (B, N, cells) along an axis of `length` px each span (B, N, 1) reaches into, as 0 or 1."""
    starts = torch.arange(0, length, CELL, device=low.device)
    return ((low * length < starts + CELL) & (high * length > starts)).float()
