"""Matches every output's queries to the objects."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from ...ops.boxes import box_cxcywh_to_xyxy, generalized_iou, iou
from ...utils.threads import count_cores
from ..structures import Targets

_LEAST_IOU = 0.05
_MOST_THREADS = 8


@dataclass(kw_only=True)
class HungarianMatcher:
    """The three weights scale the focal class cost, the L1 distance and the negative GIoU."""

    class_weight: float
    l1_weight: float
    giou_weight: float
    alpha: float = 0.25
    gamma: float = 2.0

    @torch.no_grad()
    def __call__(self, logits: Tensor, boxes: Tensor, valid: Tensor, targets: Targets) -> Tensor:
        """The object (outputs, B, Q) that each query of each output is matched to, or -1.

        Args:
            logits, boxes: (outputs, B, Q, K) and (outputs, B, Q, 4).
            valid: (B, Q).
        """
        probability = logits.sigmoid()
        positive = self.alpha * (1 - probability) ** self.gamma * F.softplus(-logits)
        negative = (1 - self.alpha) * probability**self.gamma * F.softplus(logits)
        class_cost = self.class_weight * (positive - negative)

        # One tensor an image, not one padded for the batch: a single crowded image would make that huge.
        costs = [
            self._cost(class_cost[:, i], boxes[:, i], targets.classes[i, :count], targets.boxes[i, :count])
            for i, count in enumerate(targets.counts)
        ]
        # A non-finite cost must reach the trainer as a non-finite loss, not end the run inside SciPy.
        on_host = torch.cat(costs, dim=1).nan_to_num_(0, 0, 0).to("cpu", non_blocking=True)
        num_queries = valid.sum(1).tolist()  # The only synchronisation. It also completes the copy of the costs.
        by_image = [own.numpy() for own in on_host.split(targets.counts, dim=1)]
        matches = np.full(tuple(logits.shape[:3]), -1)

        def solve(output: int, image: int) -> None:
            objects, queries = linear_sum_assignment(by_image[image][output, :, : num_queries[image]])  # No padding.
            matches[output, image, queries] = objects

        # The device is idle meanwhile. SciPy releases the GIL.
        with ThreadPoolExecutor(min(count_cores(), _MOST_THREADS)) as pool:
            list(pool.map(solve, *np.indices(matches.shape[:2]).reshape(2, -1)))
        return torch.from_numpy(matches).to(logits.device, non_blocking=True)

    def _cost(self, class_cost: Tensor, boxes: Tensor, true_classes: Tensor, true_boxes: Tensor) -> Tensor:
        """(outputs, N, Q) for one image."""
        giou = generalized_iou(box_cxcywh_to_xyxy(true_boxes)[:, None], box_cxcywh_to_xyxy(boxes)[:, None])
        cost = giou.mul_(-self.giou_weight)
        for true, predicted in zip(true_boxes.T, boxes.movedim(-1, 0).contiguous(), strict=True):  # cx, cy, w, h
            cost.add_((true[:, None] - predicted[:, None]).abs_(), alpha=self.l1_weight)
        return cost.add_(class_cost.transpose(1, 2)[:, true_classes])


@dataclass(kw_only=True)
class OverlapMatcher:
    """Matches every query to the object that its first box overlaps most, by at least `min_iou`. Not in the paper.

    This one-to-many assignment converges faster than one-to-one matching, but needs NMS to remove duplicates.
    """

    min_iou: float

    @torch.no_grad()
    def __call__(self, logits: Tensor, boxes: Tensor, valid: Tensor, targets: Targets) -> Tensor:
        """As `HungarianMatcher`. The last of `boxes` are the query selector's, and all outputs get their matches."""
        overlap = iou(box_cxcywh_to_xyxy(boxes[-1])[:, :, None], box_cxcywh_to_xyxy(targets.boxes)[:, None])
        overlap *= valid[..., None] & targets.valid[:, None]
        best, objects = overlap.max(2)
        # An object that no query overlaps enough still gets its best one.
        matched = (best >= self.min_iou) | ((best == overlap.amax(1).gather(1, objects)) & (best > _LEAST_IOU))
        return objects.masked_fill(~matched, -1).expand(len(logits), -1, -1)


def union_of(matches: Tensor) -> Tensor:
    """The object (B, Q) that the outputs matched each query to most often, the lowest of equals; -1 if none did."""
    votes = (matches[:, None] == matches).sum(0) * (matches >= 0)
    most_voted = votes == votes.amax(0)
    return matches.masked_fill(~most_voted, torch.iinfo(matches.dtype).max).amin(0)
