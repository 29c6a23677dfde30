"""D-FINE's fine-grained distribution refinement (FDR): each box edge is a distribution over offsets from a base box."""

import torch
from torch import Tensor, nn

from ...ops.boxes import box_cxcywh_to_xyxy, box_xyxy_to_cxcywh
from ..layers import MLP

BINS = 33
_TOP_PROBABILITIES = 4


class EdgeBins(nn.Module):
    """Converts between boxes and edge distributions (left, top, right, bottom).

    An edge with the value v lies (2 + v) / 4 of the base box's side from its centre, so 0 keeps the base box. Bins
    are densest there.
    """

    values: Tensor

    def __init__(self) -> None:
        super().__init__()
        positive = torch.cat([3 ** (torch.arange(1, 16) / 15) - 1, torch.tensor([4.0])])
        self.register_buffer("values", torch.cat([-positive.flip(0), torch.zeros(1), positive]), persistent=False)

    def decode(self, probabilities: Tensor, base: Tensor) -> Tensor:
        """The expected boxes (..., 4) under `probabilities` (..., 4, BINS)."""
        # Not a matrix product, which autocast would round too coarsely for a tiny box.
        near, far = ((2 + (probabilities * self.values).sum(-1)) / 4).chunk(2, dim=-1)
        centre, size = base.chunk(2, dim=-1)
        return box_xyxy_to_cxcywh(torch.cat([centre - near * size, centre + far * size], dim=-1))

    def encode(self, boxes: Tensor, base: Tensor) -> tuple[Tensor, Tensor]:
        """For each edge (..., 4) of `boxes`, the bin just below its value and the share that goes to the next one."""
        (low, high), (centre, size) = box_cxcywh_to_xyxy(boxes).chunk(2, dim=-1), base.chunk(2, dim=-1)
        size = size.clamp(min=1e-16)
        value = 4 * torch.cat([(centre - low) / size, (high - centre) / size], dim=-1) - 2
        below = (torch.bucketize(value, self.values, right=True) - 1).clamp(0, BINS - 2)
        share = (value - self.values[below]) / (self.values[below + 1] - self.values[below])
        return below, share.clamp(0, 1)


class LocationQualityEstimator(nn.Module):
    """LQE: a logit that is added to every class, predicted from how sharp the box's edge distributions are."""

    def __init__(self) -> None:
        super().__init__()
        self.mlp = MLP(4 * (_TOP_PROBABILITIES + 1), 64, 1, start_at_zero=True)

    def forward(self, probabilities: Tensor) -> Tensor:
        top = probabilities.topk(_TOP_PROBABILITIES, dim=-1).values
        return self.mlp(torch.cat([top, top.mean(-1, keepdim=True)], dim=-1).flatten(-2))
