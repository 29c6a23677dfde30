"""PAQI, Progressive Adaptive Query Initialization (section 3.4, algorithm 1, equation 14)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...errors import UserError
from ...ops.boxes import box_cxcywh_to_xyxy
from ...ops.nms import dynamic_nms
from ..structures import Size, Windows


def density_rule(boxes: Tensor, scores: Tensor, windows: Windows, image_size: Size) -> Tensor:
    """The density of the window under the box: what the paper's text describes."""
    return windows.density.flatten(1).gather(1, windows.index_at(boxes, image_size))


def score_rule(boxes: Tensor, scores: Tensor, windows: Windows, image_size: Size) -> Tensor:
    """The query's class probability: equation 14 as printed."""
    return scores


def released_rule(boxes: Tensor, scores: Tensor, windows: Windows, image_size: Size) -> Tensor:
    """The density with x and y exchanged: a slip in the authors' code that their checkpoints were trained with."""
    rows, columns = windows.density.shape[1:]
    row = (boxes[..., 0] * (rows - 1)).long().clamp(0, rows - 1)
    column = (boxes[..., 1] * (columns - 1)).long().clamp(0, columns - 1)
    return windows.density.flatten(1).gather(1, row * columns + column)


# Each rule says how crowded a query's surroundings are, from 0 to 1.
NMS_RULES: dict[str, Callable[[Tensor, Tensor, Windows, Size], Tensor]] = {
    "density": density_rule,
    "score": score_rule,
    "released": released_rule,
}


@dataclass(kw_only=True)
class PAQI:
    """Adds flexible queries to the core ones, from the candidates in active windows that survive dynamic NMS.

    Attributes:
        max_queries: K_M, the number of candidates, core queries included.
        min_iou, max_iou: IoU_N and IoU_M, the NMS thresholds in the emptiest and the most crowded places.
        nms_rule: a key of NMS_RULES.
    """

    max_queries: int
    min_iou: float
    max_iou: float
    nms_rule: str

    def __post_init__(self) -> None:
        if self.nms_rule not in NMS_RULES:
            raise UserError(f"model.queries.paqi.nms_rule is {self.nms_rule!r}; choose from {', '.join(NMS_RULES)}.")

    def __call__(
        self, *, num_core: int, anchors: Tensor, boxes: Tensor, logits: Tensor, windows: Windows, image_size: Size
    ) -> Tensor:
        """Which of the ranked candidates (B, K_M) become queries."""
        core = torch.arange(boxes.shape[1], device=boxes.device) < num_core
        in_active_window = windows.active.flatten(1).gather(1, windows.index_at(anchors, image_size))

        best, classes = logits.max(-1)
        crowding = NMS_RULES[self.nms_rule](boxes, best.sigmoid(), windows, image_size)
        thresholds = self.min_iou + crowding * (self.max_iou - self.min_iou)
        return core | dynamic_nms(box_cxcywh_to_xyxy(boxes), classes, thresholds, candidates=core | in_active_window)
