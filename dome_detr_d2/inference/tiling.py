"""Cuts an image into overlapping tiles, and joins their detections so that each object comes out once and whole.

NMS would not do for the joining: half a car has a low IoU with the whole car, and two people side by side may have a
high one. So two tiles' boxes are compared only within the area that both tiles show.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..ops.boxes import iou

_SAME_OBJECT_IOU = 0.3
_TRUSTED_INSET = 0.05  # The share of a tile's side from which a box's edge is surely not where the tile cut it.


@dataclass
class Tiling:
    """Tiles row by row, as corners in pixels. Their cores meet in the middle of the overlaps and fill the image."""

    image_size: tuple[int, int]
    shape: tuple[int, int]
    tiles: np.ndarray  # (tiles, 4)
    cores: np.ndarray  # (tiles, 4)

    @classmethod
    def of(cls, image_size: tuple[int, int], side: int, overlap: float) -> "Tiling":
        """Evenly spaced tiles. With a `side` of 0, or one that holds the image, the image is the one tile."""
        rows, columns = (_spans(length, side or length, overlap) for length in image_size)
        both = np.array([np.stack([column, row], axis=-1) for row, column in product(rows, columns)])
        return cls(image_size, (len(rows), len(columns)), both[:, :2].reshape(-1, 4), both[:, 2:].reshape(-1, 4))

    def neighbours(self) -> Iterator[tuple[int, int]]:
        rows, columns = self.shape
        for row, column, (down, right) in product(range(rows), range(columns), [(0, 1), (1, -1), (1, 0), (1, 1)]):
            if row + down < rows and 0 <= column + right < columns:
                yield row * columns + column, (row + down) * columns + column + right


def _spans(length: int, side: int, overlap: float) -> np.ndarray:
    """(tiles, 4) along one axis: each tile's start and end, then its core's."""
    side = min(side, length)
    starts = np.linspace(0, length - side, math.ceil((length - side) / (side * (1 - overlap))) + 1).round().astype(int)
    seams = np.concatenate([[0], (starts[1:] + starts[:-1] + side) // 2, [length]])
    return np.stack([starts, starts + side, seams[:-1], seams[1:]], axis=1)


def join_tiles(found: Sequence[Instances], tiling: Tiling) -> Instances:
    """One image's detections, best first, from each tile's in its own pixels. All are on the CPU."""
    tile = np.repeat(np.arange(len(found)), [len(instances) for instances in found])
    limits = tiling.tiles[tile]
    boxes = torch.cat([instances.pred_boxes.tensor for instances in found]).numpy() + limits[:, [0, 1, 0, 1]]
    boxes = np.minimum(boxes, limits[:, [2, 3, 2, 3]])  # A tile may have been padded.
    scores = torch.cat([instances.scores for instances in found]).numpy()
    classes = torch.cat([instances.pred_classes for instances in found]).numpy()
    count, group = _group(boxes, scores, classes, tile, tiling)

    def mean_by_group(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(group, values * weights, count) / np.bincount(group, weights, count)

    # Each edge of an object comes from the tiles that show that edge, and its score from those that show all four.
    inset = np.where(limits == [0, 0, *tiling.image_size[::-1]], np.inf, np.abs(boxes - limits))
    trust = (inset / (_TRUSTED_INSET * (limits[:, 2:] - limits[:, :2]).max(1, keepdims=True))).clip(1e-6, 1) ** 2
    joined_boxes = np.stack([mean_by_group(boxes[:, i], trust[:, i] * (scores + 1e-6)) for i in range(4)], axis=1)
    joined_scores = mean_by_group(scores, trust.min(1))
    joined_classes = np.zeros(count, np.int64)
    joined_classes[group] = classes

    # What the tile with the best view of a place did not see is a fragment of something else.
    centres = (joined_boxes[group, :2] + joined_boxes[group, 2:]) / 2
    in_core = ((tiling.cores[tile, :2] <= centres) & (centres < tiling.cores[tile, 2:])).all(1)
    keep = np.unique(group[in_core])
    keep = keep[(joined_boxes[keep, 2:] > joined_boxes[keep, :2]).all(1)]
    keep = keep[np.argsort(-joined_scores[keep], kind="stable")]
    return Instances(
        tiling.image_size,
        pred_boxes=Boxes(torch.from_numpy(joined_boxes[keep])),
        scores=torch.from_numpy(joined_scores[keep]).float(),
        pred_classes=torch.from_numpy(joined_classes[keep]),
    )


def _group(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, tile: np.ndarray, tiling: Tiling
) -> tuple[int, np.ndarray]:
    """The number of objects, and each detection's. Neighbouring tiles pair their detections one to one."""
    first = np.searchsorted(tile, np.arange(len(tiling.tiles) + 1))

    def within(index: int, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, torch.Tensor]:
        clipped = boxes[first[index] : first[index + 1]].clip(low, high)
        rows = np.flatnonzero((clipped[:, 2] > clipped[:, 0]) & (clipped[:, 3] > clipped[:, 1]))
        return first[index] + rows, torch.from_numpy(clipped[rows])

    links = [np.zeros((2, 0), int)]
    for one, other in tiling.neighbours():
        both = tiling.tiles[[one, other]]
        shared = both.max(0)[[0, 1, 0, 1]], both.min(0)[[2, 3, 2, 3]]
        (a, a_boxes), (b, b_boxes) = within(one, *shared), within(other, *shared)
        if len(a) and len(b):
            overlap = iou(a_boxes[:, None], b_boxes).numpy()
            possible = (overlap >= _SAME_OBJECT_IOU) & (classes[a, None] == classes[b])
            # With the scores in it, a confident box pairs with the other tile's confident one, not its faint double.
            i, j = linear_sum_assignment(possible * overlap * scores[a, None] * scores[b], maximize=True)
            links.append(np.stack([a[i], b[j]])[:, possible[i, j]])
    starts, ends = np.concatenate(links, axis=1)
    return connected_components(coo_array((np.ones(len(starts)), (starts, ends)), (len(tile),) * 2), directed=False)
