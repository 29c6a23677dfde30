"""Pairs queries with objects, and weighs and normalises the losses of all outputs at once."""

from dataclasses import dataclass

import torch
from detectron2.utils import comm
from torch import Tensor, nn

from ...ops.boxes import generalized_iou, iou, to_corners
from ...ops.indexing import take
from ..decoder.fdr import EdgeBins
from ..decoder.selection import QuerySelector
from ..structures import Copies, Outputs, Predictions, Pyramid, Targets
from .dense import DenseSupervision
from .drfl import DRFL
from .matcher import HungarianMatcher, OverlapMatcher, union_of
from .terms import class_loss, distillation, fine_grained_localization

PER_PIXEL_LOSSES = ("loss_drfl",)  # The others are means over objects or their queries.


@dataclass
class Divisors:
    """What the sums over one set of queries are divided by."""

    objects: Tensor  # For VFL.
    pairs: Tensor  # For the box losses.
    others: Tensor  # For DDF's mean over the queries without an object.


class Criterion(nn.Module):
    """
    Args:
        weights: has the keys vfl, l1, giou, fgl, ddf and drfl.
        dense: replaces the losses of the selector's own boxes.
        focal: VFL hardly minds background that scores 0.3, which only long runs make up for. False weighs all alike.
    """

    def __init__(
        self,
        *,
        matcher: HungarianMatcher | OverlapMatcher,
        drfl: DRFL,
        weights: dict[str, float],
        dense: DenseSupervision | None = None,
        focal: bool = True,
    ) -> None:
        super().__init__()
        self.dense = dense
        self.focal = focal
        self.matcher = matcher
        self.drfl = drfl
        self.weights = dict(weights)
        self.bins = EdgeBins()

    def forward(
        self, outputs: Outputs, targets: Targets, copies: Copies | None, density: Tensor | None
    ) -> dict[str, Tensor]:
        """Each weighted loss as a vector over the outputs that have it.

        The order is: the decoder's layers, its first box before refinement, the query selector's own boxes. Names
        that end in `_dn` are for the denoising copies.
        """
        predictions, proposals = outputs.predictions, outputs.proposals
        logits = torch.cat([predictions.logits, predictions.pre_logits[None], proposals.logits[None]])
        boxes = torch.cat([predictions.boxes, predictions.pre_boxes[None], proposals.boxes[None]])
        matches = self.matcher(logits, boxes, predictions.valid, targets)
        union = union_of(matches)
        if self.dense is not None:
            logits, boxes, matches = logits[:-1], boxes[:-1], matches[:-1]

        one_to_one = isinstance(self.matcher, HungarianMatcher)
        divisors = _count(targets.valid if one_to_one else union >= 0, union, predictions.valid)
        # DDF balances paired queries against the others by the roots of their numbers, for the copies too.
        balance = torch.stack([divisors.pairs, divisors.others]).sqrt()
        balance = balance / balance.sum()
        losses = self._losses(predictions, logits, boxes, matches, union, targets, divisors, balance)

        if copies is not None and (denoised := outputs.copy_predictions) is not None:
            logits = torch.cat([denoised.logits, denoised.pre_logits[None]])
            boxes = torch.cat([denoised.boxes, denoised.pre_boxes[None]])
            matches = copies.objects.expand(len(logits), -1, -1)
            divisors = _count(copies.objects >= 0, copies.objects, denoised.valid)
            copy_losses = self._losses(denoised, logits, boxes, matches, copies.objects, targets, divisors, balance)
            losses |= {f"{name}_dn": loss for name, loss in copy_losses.items()}

        if outputs.pyramid.density is not None and density is not None:
            losses["loss_drfl"] = self.weights["drfl"] * self.drfl(outputs.pyramid.density, density)[None]
        return losses

    def dense_losses(self, selector: QuerySelector, pyramid: Pyramid, targets: Targets) -> dict[str, Tensor]:
        if self.dense is None:
            return {}
        sums = self.dense(selector, pyramid, targets, self.focal)
        pairs = _mean_over_ranks(sums.pop("pairs")[None])
        return {f"loss_{name}_dense": self.weights[name] * total / pairs for name, total in sums.items()}

    def _losses(
        self,
        predictions: Predictions,
        logits: Tensor,
        boxes: Tensor,
        matches: Tensor,
        union: Tensor,
        targets: Targets,
        divisors: Divisors,
        balance: Tensor,
    ) -> dict[str, Tensor]:
        """Classes are learnt from each output's own `matches` (outputs, B, Q), and boxes from their `union` (B, Q)."""
        corners = to_corners(boxes)
        image = torch.arange(len(union), device=union.device)[:, None]
        own_classes = targets.classes[image, matches].masked_fill(matches < 0, -1)
        is_true = own_classes[..., None] == torch.arange(logits.shape[-1], device=logits.device)
        quality = iou(corners.detach(), to_corners(targets.boxes[image, matches]))[..., None] * is_true

        paired, other = union >= 0, (union < 0) & predictions.valid
        true_boxes = take(targets.boxes, union.clamp(min=0))
        true_corners = to_corners(true_boxes)
        pair_weight = paired / divisors.pairs
        edge_weight = iou(corners[: len(predictions.edges)].detach(), true_corners) * pair_weight
        other_weight = predictions.logits[-1].detach().amax(-1).sigmoid() * other / divisors.others
        true_bins = self.bins.encode(true_boxes, predictions.pre_boxes.detach())

        by_query = {
            "vfl": class_loss(logits, quality, is_true, self.focal) * (predictions.valid / divisors.objects),
            "l1": (boxes - true_boxes).abs().sum(-1) * pair_weight,
            "giou": (1 - generalized_iou(corners, true_corners)) * pair_weight,
            "fgl": fine_grained_localization(predictions.edges, *true_bins) * edge_weight,
            "ddf": distillation(predictions.edges) * (balance[0] * edge_weight[:-1] + balance[1] * other_weight),
        }
        return {f"loss_{name}": self.weights[name] * loss.sum((1, 2)) for name, loss in by_query.items()}


def _count(objects: Tensor, pairs: Tensor, valid: Tensor) -> Divisors:
    return Divisors(*_mean_over_ranks(torch.stack([objects.sum(), (pairs >= 0).sum(), (valid & (pairs < 0)).sum()])))


def _mean_over_ranks(counts: Tensor) -> Tensor:
    """With such divisors, DDP's mean gradient is that of the whole batch on one rank."""
    counts = counts.float()
    if comm.get_world_size() > 1:
        torch.distributed.all_reduce(counts)
    return counts.clamp(min=1) / comm.get_world_size()
