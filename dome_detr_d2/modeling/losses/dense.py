"""One-to-many supervision of the query selector. It is not in the paper, and changes nothing at inference."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...ops.boxes import box_cxcywh_to_xyxy, generalized_iou, iou
from ...ops.indexing import take
from ..decoder.selection import QuerySelector
from ..layers import to_tokens
from ..structures import STRIDES, Pyramid, Targets
from .terms import class_loss

_SCORE_POWER, _IOU_POWER = 0.5, 4.0  # How a token is ranked for an object, as in task-aligned assignment.


@dataclass(kw_only=True)
class DenseSupervision:
    """A class loss on every token, and box losses on the best `tokens` tokens around each object."""

    tokens: int

    def __call__(self, selector: QuerySelector, pyramid: Pyramid, targets: Targets, focal: bool) -> dict[str, Tensor]:
        """The sums of the vfl, l1 and giou losses over the batch, and the number of `pairs` of token and object."""
        anchors = selector.anchors(pyramid).boxes
        content = selector.embed(torch.cat([to_tokens(level) for level in pyramid.levels], dim=1))
        logits = selector.class_head(content).float()
        truth, classes = targets.boxes[:, :, None], targets.classes[..., None]
        true_corners = box_cxcywh_to_xyxy(truth)

        def boxes_of(tokens: Tensor) -> Tensor:
            return selector.boxes(take(content, tokens.flatten(1)).unflatten(1, tokens.shape[1:]), anchors[tokens])

        with torch.no_grad():
            tokens, inside = _centre_tokens(targets.boxes, pyramid)
            overlap = iou(box_cxcywh_to_xyxy(boxes_of(tokens)), true_corners) * (inside & targets.valid[..., None])
            scores = _gather(logits.flatten(1), tokens * logits.shape[2] + classes).sigmoid()
            best = (scores**_SCORE_POWER * overlap**_IOU_POWER).topk(self.tokens).indices
            tokens, overlap = tokens.gather(2, best), overlap.gather(2, best)
            # A token that is assigned to several objects keeps the one with the highest IoU.
            paired = (overlap > 0) & (overlap == _gather(_scatter_max(overlap, tokens, logits[..., 0]), tokens))
            index = tokens * logits.shape[2] + classes
            quality = _scatter_max(overlap * paired, index, logits.flatten(1)).view_as(logits)

        boxes = boxes_of(tokens)
        return {
            "vfl": class_loss(logits, quality, quality > 0, focal).sum(),
            "l1": ((boxes - truth).abs().sum(-1) * paired).sum(),
            "giou": ((1 - generalized_iou(box_cxcywh_to_xyxy(boxes), true_corners)) * paired).sum(),
            "pairs": paired.sum(),
        }


def _centre_tokens(boxes: Tensor, pyramid: Pyramid) -> tuple[Tensor, Tensor]:
    """The 3 x 3 tokens of each level around each box's centre (B, N, 36), and which of them are inside the map."""
    neighbour = torch.arange(9, device=boxes.device)
    y, x = boxes[..., 1:2] * pyramid.image_size[0], boxes[..., :1] * pyramid.image_size[1]
    tokens, inside, start = [], [], 0
    for level, stride in zip(pyramid.levels, STRIDES, strict=True):
        height, width = level.shape[2:]
        row, column = (y / stride).long() + (neighbour // 3 - 1), (x / stride).long() + (neighbour % 3 - 1)
        inside.append((row >= 0) & (row < height) & (column >= 0) & (column < width))
        tokens.append(start + (row * width + column) * inside[-1])
        start += height * width
    return torch.cat(tokens, dim=2), torch.cat(inside, dim=2)


def _gather(values: Tensor, index: Tensor) -> Tensor:
    return values.gather(1, index.flatten(1)).view(index.shape)


def _scatter_max(values: Tensor, index: Tensor, like: Tensor) -> Tensor:
    """At each place of `like` (B, places), the largest of the `values` whose `index` it is, or zero."""
    return torch.zeros_like(like).scatter_reduce(1, index.flatten(1), values.flatten(1), "amax")
