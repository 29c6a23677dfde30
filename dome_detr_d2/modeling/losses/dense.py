"""One-to-many supervision of the query selector. It is not in the paper, and changes nothing at inference."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ...ops.boxes import box_cxcywh_to_xyxy, generalized_iou, iou
from ...ops.indexing import take
from ..decoder.selection import QuerySelector
from ..layers import to_tokens
from ..structures import STRIDES, Outputs, Pyramid, Targets
from .terms import class_loss

_SCORE_POWER, _IOU_POWER = 0.5, 4.0  # How a token is ranked for an object, as in task-aligned assignment.
_HARDEST_SHARE = 1 / 8


@dataclass(kw_only=True)
class DenseSupervision:
    """Box losses on the best `tokens` tokens around each object, and a class loss on those and on the hardest others.

    The rest score next to nothing, and their gradients would take an eighth of N's step.
    """

    tokens: int

    def __call__(self, selector: QuerySelector, outputs: Outputs, targets: Targets, focal: bool) -> dict[str, Tensor]:
        """The sums of the vfl, l1 and giou losses over the batch, and the number of `pairs` of token and object."""
        pyramid, ranks = outputs.pyramid, outputs.proposals.scores
        anchors, every = selector.anchors(pyramid).boxes, torch.cat([to_tokens(x) for x in pyramid.levels], dim=1)
        truth, classes = targets.boxes[:, :, None], targets.classes[..., None]
        true_corners = box_cxcywh_to_xyxy(truth)

        with torch.no_grad():
            tokens, inside = _centre_tokens(targets.boxes, pyramid)
            content = selector.embed(take(every, tokens.flatten(1))).unflatten(1, tokens.shape[1:])
            overlap = iou(box_cxcywh_to_xyxy(selector.boxes(content, anchors[tokens])), true_corners)
            overlap *= inside & targets.valid[..., None]
            scores = selector.class_head(content).float().take_along_dim(classes[..., None], 3)[..., 0].sigmoid()
            best = (scores**_SCORE_POWER * overlap**_IOU_POWER).topk(self.tokens).indices
            tokens, overlap = tokens.gather(2, best), overlap.gather(2, best)
            # A token that is assigned to several objects keeps the one with the highest IoU.
            highest = torch.zeros_like(ranks).scatter_reduce(1, tokens.flatten(1), overlap.flatten(1), "amax")
            paired = (overlap > 0) & (overlap == highest.gather(1, tokens.flatten(1)).view_as(tokens))
            others = ranks.masked_fill(highest > 0, -torch.inf).topk(math.ceil(_HARDEST_SHARE * ranks.shape[1]))
        torch.clear_autocast_cache()  # As in the selector.

        content = selector.embed(take(every, torch.cat([tokens.flatten(1), others.indices], dim=1)))
        logits, own = selector.class_head(content).float(), tokens[0].numel()
        is_class = classes[..., None] == torch.arange(logits.shape[2], device=logits.device)
        quality = F.pad((overlap[..., None] * is_class).flatten(1, 2), (0, 0, 0, logits.shape[1] - own))
        counts = torch.cat([paired.flatten(1), others.values > -torch.inf], dim=1)
        boxes = selector.boxes(content[:, :own].unflatten(1, tokens.shape[1:]), anchors[tokens])
        return {
            "vfl": (class_loss(logits, quality, quality > 0, focal) * counts).sum(),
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
