"""From the decoder's last layer to detections."""

import torch
from detectron2.structures import Boxes, Instances

from ..ops.boxes import to_corners
from ..ops.indexing import take
from ..ops.nms import dynamic_nms
from .structures import Predictions, Size


def top_detections(predictions: Predictions, image_size: Size, duplicate_iou: float | None) -> list[Instances]:
    """For an image with Q queries, the Q best of its Q x K scores, with boxes in pixels."""
    logits = predictions.logits[-1].masked_fill(~predictions.valid[..., None], -torch.inf)
    num_queries, num_classes = logits.shape[1:]
    best, index = logits.flatten(1).topk(num_queries)
    classes, corners = index % num_classes, to_corners(take(predictions.boxes[-1], index // num_classes))

    keep = predictions.valid  # Padding comes last, so this is also the first Q of the ranking.
    if duplicate_iou is not None:
        keep = dynamic_nms(corners, classes, torch.full_like(best, duplicate_iou), candidates=keep)
    pixels = corners * corners.new_tensor(image_size[::-1] * 2)
    return [
        Instances(image_size, pred_boxes=Boxes(boxes), scores=scores, pred_classes=kinds)[rows]
        for boxes, scores, kinds, rows in zip(pixels, best.sigmoid(), classes, keep, strict=True)
    ]
