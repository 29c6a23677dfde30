"""What the stages of the network hand to one another. The package's docstring explains the shapes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ..ops.boxes import box_xyxy_to_cxcywh

STRIDES = (4, 8, 16, 32)

Size = tuple[int, int]


@dataclass
class Windows:
    """The grid of square windows over the image. The last row and column may reach past it."""

    density: Tensor  # (B, rows, columns): the density map's maximum in each window
    active: Tensor  # (B, rows, columns) bool
    tokens: int  # A window's side in tokens of P3.

    @property
    def pixels(self) -> int:
        return self.tokens * STRIDES[1]

    def index_at(self, boxes: Tensor, image_size: Size) -> Tensor:
        """The row-major index (B, Q) of the window under each box's centre."""
        rows, columns = self.active.shape[1:]
        row = (boxes[..., 1] * image_size[0] / self.pixels).long().clamp(0, rows - 1)
        column = (boxes[..., 0] * image_size[1] / self.pixels).long().clamp(0, columns - 1)
        return row * columns + column


@dataclass
class Pyramid:
    """The neck's output. A model without DeFE has no density map and no windows."""

    levels: list[Tensor]  # (B, C, height, width) at STRIDES
    image_size: Size
    density: Tensor | None  # (B, height, width) at the image's size, from 0 to 1
    windows: Windows | None


@dataclass
class Queries:
    """What the decoder starts from."""

    content: Tensor  # (B, Q, C)
    boxes: Tensor  # (B, Q, 4): the initial reference boxes
    valid: Tensor  # (B, Q) bool


@dataclass
class Proposals:
    """The selected queries, with the encoder's predictions for them, as in two-stage Deformable DETR."""

    queries: Queries  # Detached.
    logits: Tensor  # (B, Q, K)
    boxes: Tensor  # (B, Q, 4)
    candidates: Tensor  # (B, K_M, 4): the boxes that the queries were chosen from
    kept: Tensor  # (B, K_M) bool: which of them were chosen
    cutoff: Tensor  # (B,): the score of the last candidate
    scores: Tensor  # (B, T): every token's largest class logit, detached


@dataclass
class DenoisingQueries:
    """Noised ground-truth boxes and labels, in equal groups: first the positives of a group, then its negatives."""

    queries: Queries
    objects: Tensor  # (B, Q): the object that a positive was made from; -1 for negatives and padding
    group_size: int


@dataclass
class Predictions:
    """The decoder's outputs. In evaluation mode they hold the last layer alone."""

    logits: Tensor  # (L, B, Q, K)
    boxes: Tensor  # (L, B, Q, 4)
    edges: Tensor  # (L, B, Q, 4, bins): logits of each edge's distribution, relative to `pre_boxes`
    pre_logits: Tensor  # (B, Q, K): the first layer's, before distribution refinement
    pre_boxes: Tensor  # (B, Q, 4)
    valid: Tensor  # (B, Q) bool


@dataclass
class Outputs:
    """Everything that the network computes for a batch."""

    pyramid: Pyramid
    proposals: Proposals
    predictions: Predictions  # For the denoising queries, if there were any, and then for the proposals.


class RawOutputs(NamedTuple):
    """What the network and its export give for a batch: boxes, best first. Padding and duplicates score 0."""

    boxes: Tensor  # (B, Q, 4) as corners in pixels
    scores: Tensor  # (B, Q)
    classes: Tensor  # (B, Q)
    num_queries: Tensor  # (B,)
    num_windows: Tensor  # (B,)
    # (B,): the score of the last candidate for a query. If it is high, the budget has left objects out.
    cutoff: Tensor = torch.zeros(())  # An export of format 1 does not give it.

    def padded(self, rows: int) -> "RawOutputs":
        """So that the outputs of several batches can be stacked."""
        room = rows - self.scores.shape[1]
        scores, classes = (F.pad(column, (0, room)) for column in (self.scores, self.classes))
        return self._replace(boxes=F.pad(self.boxes, (0, 0, 0, room)), scores=scores, classes=classes)

    def cpu(self) -> "RawOutputs":
        """Synchronises once: only the last copy blocks, and the earlier ones finish before it."""
        return RawOutputs._make([*(x.to("cpu", non_blocking=True) for x in self[:-1]), self[-1].cpu()])


@dataclass
class Targets:
    """The ground truth of a batch. N is at least 1, so that a batch without objects needs no special case."""

    classes: Tensor  # (B, N)
    boxes: Tensor  # (B, N, 4)
    valid: Tensor  # (B, N) bool
    counts: list[int]  # valid.sum(1), kept on the host to avoid a device synchronisation

    @classmethod
    def from_instances(cls, instances: list[Instances], image_size: Size, device: torch.device) -> "Targets":
        counts = [len(objects.gt_classes) for objects in instances]
        corners = [objects.gt_boxes.tensor for objects in instances]
        classes = [objects.gt_classes for objects in instances]
        # The extra one-object image keeps N above zero.
        padded_corners = pad_sequence([*corners, corners[0].new_zeros(1, 4)], batch_first=True)[:-1]
        padded_classes = pad_sequence([*classes, classes[0].new_zeros(1)], batch_first=True)[:-1]
        boxes = box_xyxy_to_cxcywh(padded_corners / padded_corners.new_tensor(image_size[::-1] * 2))
        valid = torch.arange(boxes.shape[1]) < torch.tensor(counts)[:, None]
        moved = [x.to(device, non_blocking=True) for x in (padded_classes, boxes, valid)]
        return cls(classes=moved[0], boxes=moved[1], valid=moved[2], counts=counts)


@dataclass
class Explanation:
    """Intermediate results for one whole image, in its pixels. A model without DeFE leaves the two maps at zero."""

    density: np.ndarray  # (height, width), from 0 to 1
    active: np.ndarray  # (height, width) bool: inside an active window
    kept: np.ndarray  # (queries, 2): the centres (x, y) of the queries
    dropped: np.ndarray  # (others, 2): those of the candidates that PAQI dropped
    looked_at: np.ndarray  # (height, width) bool: not skipped by the density pass
