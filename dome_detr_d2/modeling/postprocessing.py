"""From the decoder's last layer to detections."""

import torch

from ..ops.boxes import box_cxcywh_to_xyxy
from ..ops.indexing import take
from ..ops.nms import dynamic_nms
from .structures import Outputs, RawOutputs


def top_detections(outputs: Outputs, duplicate_iou: float | None) -> RawOutputs:
    """Top-k selection: for an image with Q queries, the Q best of its Q x K class scores."""
    predictions, windows = outputs.predictions, outputs.pyramid.windows
    logits = predictions.logits[-1].masked_fill(~predictions.valid[..., None], -torch.inf)
    num_queries, num_classes = logits.shape[1:]
    best, index = logits.flatten(1).topk(num_queries)
    classes, corners = index % num_classes, box_cxcywh_to_xyxy(take(predictions.boxes[-1], index // num_classes))

    keep = predictions.valid  # Padding comes last, so this is also the first Q of the ranking.
    if duplicate_iou is not None:
        keep = dynamic_nms(corners, classes, torch.full_like(best, duplicate_iou), candidates=keep)
    extent = torch.tensor(outputs.pyramid.image_size[::-1] * 2).to(corners.device, non_blocking=True)
    queries = predictions.valid.sum(1)
    active = torch.zeros_like(queries) if windows is None else windows.active.sum((1, 2))
    return RawOutputs(
        corners.clamp(0, 1) * extent, best.sigmoid() * keep, classes, queries, active, outputs.proposals.cutoff
    )
