"""From the decoder's last layer to detections."""

import torch
from detectron2.structures import Boxes, Instances

from ..ops.boxes import to_corners
from ..ops.indexing import take
from ..ops.nms import dynamic_nms
from .structures import Found, Outputs, Size


def top_detections(outputs: Outputs, duplicate_iou: float | None) -> Found:
    """For an image with Q queries, the Q best of its Q x K scores."""
    predictions, windows = outputs.predictions, outputs.pyramid.windows
    logits = predictions.logits[-1].masked_fill(~predictions.valid[..., None], -torch.inf)
    num_queries, num_classes = logits.shape[1:]
    best, index = logits.flatten(1).topk(num_queries)
    classes, corners = index % num_classes, to_corners(take(predictions.boxes[-1], index // num_classes))

    keep = predictions.valid  # Padding comes last, so this is also the first Q of the ranking.
    if duplicate_iou is not None:
        keep = dynamic_nms(corners, classes, torch.full_like(best, duplicate_iou), candidates=keep)
    extent = torch.tensor(outputs.pyramid.image_size[::-1] * 2).to(corners.device, non_blocking=True)
    queries = predictions.valid.sum(1)
    active = torch.zeros_like(queries) if windows is None else windows.active.sum((1, 2))
    return Found(
        corners.clamp(0, 1) * extent, best.sigmoid() * keep, classes, queries, active, outputs.proposals.cutoff
    )


def to_instances(found: Found, image_size: Size) -> list[Instances]:
    return [
        Instances(image_size, pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)[scores > 0]
        for boxes, scores, classes in zip(found.boxes, found.scores, found.classes, strict=True)
    ]
