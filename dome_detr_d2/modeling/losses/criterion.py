"""The set criterion: matches queries to objects, and computes the final and auxiliary losses in one pass."""

from dataclasses import dataclass

import torch
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn import functional as F

from ...ops.boxes import box_cxcywh_to_xyxy, generalized_iou, iou
from ...ops.indexing import take
from ..decoder.fdr import EdgeBins
from ..decoder.selection import QuerySelector
from ..structures import DenoisingQueries, Outputs, Predictions, Targets
from .dense import DenseSupervision
from .drfl import DRFL
from .matcher import HungarianMatcher, OverlapMatcher, union_of
from .terms import class_loss, ddf_loss, fgl_loss

PER_PIXEL_LOSSES = ("loss_drfl", "loss_density_pass")  # The others are means over objects or their queries.


@dataclass
class Normalizers:
    """The normalisers (Q,), like DETR's `num_boxes`. Denoising and matching queries are counted separately."""

    objects: Tensor  # For VFL.
    pairs: Tensor  # For the box losses.
    others: Tensor  # For DDF's mean over the queries without an object.
    balance: Tensor  # (2,): DDF's weights for matched and unmatched queries, by the square roots of their counts.


class Criterion(nn.Module):
    """
    Args:
        weights: has the keys vfl, l1, giou, fgl, ddf and drfl.
        dense: one-to-many losses that replace the query selector's auxiliary (encoder) losses.
        focal: True uses the varifocal loss (VFL), and False binary cross-entropy. VFL gives little weight to
            background that scores about 0.3, so it needs a long schedule.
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
        self, outputs: Outputs, targets: Targets, denoising: DenoisingQueries | None, density: Tensor | None
    ) -> dict[str, Tensor]:
        """Each weighted loss as a vector over the outputs that have it.

        The order is: the decoder's layers, its first box before refinement, the query selector's own boxes. Names
        that end in `_dn` are for the denoising queries.
        """
        predictions, proposals = outputs.predictions, outputs.proposals
        denoised_objects = targets.classes[:, :0] if denoising is None else denoising.objects
        # Denoising and matching queries share one pass through the losses, which halves the kernel launches.
        start = denoised_objects.shape[1]
        encoder_logits, encoder_boxes = (F.pad(x, (0, 0, start, 0))[None] for x in (proposals.logits, proposals.boxes))
        logits = torch.cat([predictions.logits, predictions.pre_logits[None], encoder_logits])
        boxes = torch.cat([predictions.boxes, predictions.pre_boxes[None], encoder_boxes])
        matches = self.matcher(logits[:, :, start:], boxes[:, :, start:], proposals.queries.valid, targets)
        union = torch.cat([denoised_objects, union_of(matches)], dim=1)
        matches = torch.cat([denoised_objects.expand(len(matches), -1, -1), matches], dim=2)
        if self.dense is not None:
            logits, boxes, matches = logits[:-1], boxes[:-1], matches[:-1]

        normalizers = self._normalizers(union, predictions.valid, targets, start)
        by_query = self._losses(predictions, logits, boxes, matches, union, targets, normalizers)
        losses = {name: loss[:, start:].sum(1) for name, loss in by_query.items()}
        if denoising is not None:
            decoded = len(predictions.logits) + 1  # The query selector has no output for these.
            losses |= {f"{name}_dn": loss[:decoded, :start].sum(1) for name, loss in by_query.items()}
        if outputs.pyramid.density is not None and density is not None:
            losses["loss_drfl"] = self.weights["drfl"] * self.drfl(outputs.pyramid.density, density)[None]
        return losses

    def dense_losses(self, selector: QuerySelector, outputs: Outputs, targets: Targets) -> dict[str, Tensor]:
        if self.dense is None:
            return {}
        sums = self.dense(selector, outputs, targets, self.focal)
        pairs = _mean_over_ranks(sums.pop("pairs")[None])
        return {f"loss_{name}_dense": self.weights[name] * total / pairs for name, total in sums.items()}

    def _normalizers(self, union: Tensor, valid: Tensor, targets: Targets, start: int) -> Normalizers:
        """The queries before `start` are the denoising queries."""
        paired = union >= 0
        by_query = torch.stack([paired, paired, valid & ~paired]).sum(1)
        counts = torch.stack([by_query[:, :start].sum(1), by_query[:, start:].sum(1)], dim=1)
        if isinstance(self.matcher, HungarianMatcher):  # The outputs' matches differ, so there are more pairs.
            counts[0, 1] = targets.valid.sum()
        counts = _mean_over_ranks(counts)
        is_matching = torch.arange(union.shape[1], device=union.device) >= start
        objects, pairs, others = counts[:, is_matching.long()]
        return Normalizers(objects, pairs, others, balance=F.normalize(counts[1:, 1].sqrt(), p=1, dim=0))

    def _losses(
        self,
        predictions: Predictions,
        logits: Tensor,
        boxes: Tensor,
        matches: Tensor,
        union: Tensor,
        targets: Targets,
        normalizers: Normalizers,
    ) -> dict[str, Tensor]:
        """Each loss (outputs, Q). Classes are learnt from each output's own `matches`, and boxes from their `union`."""
        corners = box_cxcywh_to_xyxy(boxes)
        image = torch.arange(len(union), device=union.device)[:, None]
        target_classes = targets.classes[image, matches].masked_fill(matches < 0, -1)
        is_true = target_classes[..., None] == torch.arange(logits.shape[-1], device=logits.device)
        quality = iou(corners.detach(), box_cxcywh_to_xyxy(targets.boxes[image, matches]))[..., None] * is_true

        paired, other = union >= 0, (union < 0) & predictions.valid
        true_boxes = take(targets.boxes, union.clamp(min=0))
        true_corners = box_cxcywh_to_xyxy(true_boxes)
        pair_weight = paired / normalizers.pairs
        edge_weight = iou(corners[: len(predictions.edges)].detach(), true_corners) * pair_weight
        other_weight = predictions.logits[-1].detach().amax(-1).sigmoid() * other / normalizers.others
        true_bins = self.bins.encode(true_boxes, predictions.pre_boxes.detach())
        for_pairs, for_others = normalizers.balance

        by_query = {
            "vfl": class_loss(logits, quality, is_true, self.focal) * (predictions.valid / normalizers.objects),
            "l1": (boxes - true_boxes).abs().sum(-1) * pair_weight,
            "giou": (1 - generalized_iou(corners, true_corners)) * pair_weight,
            "fgl": fgl_loss(predictions.edges, *true_bins) * edge_weight,
            "ddf": ddf_loss(predictions.edges) * (for_pairs * edge_weight[:-1] + for_others * other_weight),
        }
        return {f"loss_{name}": self.weights[name] * loss.sum(1) for name, loss in by_query.items()}


def _mean_over_ranks(counts: Tensor) -> Tensor:
    """Averages counts over the ranks, so that DDP's mean gradient equals that of the whole batch on one rank."""
    counts = counts.float()
    if comm.get_world_size() > 1:
        torch.distributed.all_reduce(counts)
    return counts.clamp(min=1) / comm.get_world_size()
