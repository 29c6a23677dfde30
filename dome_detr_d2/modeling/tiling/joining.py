"""Joins the detections of overlapping tiles, so that each object comes out once and whole.

NMS would not do: half a car has a low IoU with the whole car, and two people side by side may have a high one. So two
tiles' boxes are compared only within the area that both tiles show.
"""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...ops.boxes import iou
from ...structures.detections import Detections
from .grid import Layout

_SAME_OBJECT_IOU = 0.3
_TRUSTED_INSET = 0.05  # A box's edge closer than this share of a tile's side to its border may be a cut.
_COMPARISONS_AT_ONCE = 2**21


def join_tiles(found: Detections, layout: Layout) -> Detections:
    """One image's detections, best first, from those of its tiles: in the tiles' order, and in their own pixels."""
    tile, classes, scores = found.images, found.classes, found.scores.astype(np.float32)
    limits = layout.tiles.astype(np.float32)[tile]
    boxes = found.corners.astype(np.float32) + limits[:, [0, 1, 0, 1]]
    boxes = np.minimum(boxes, limits[:, [2, 3, 2, 3]])  # A tile may have been padded.
    count, group = _group(found, boxes, layout)

    def mean_by_group(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        total = np.bincount(group, values.astype(float) * weights, count)
        return (total / np.bincount(group, weights, count)).astype(np.float32)

    # Each edge of an object comes from the tiles that show that edge, and its score from those that show all four.
    inset = np.where(limits == [0, 0, *layout.image_size[::-1]], np.inf, np.abs(boxes - limits))
    trust = (inset / (_TRUSTED_INSET * layout.side)).clip(1e-6, 1) ** 2
    edges = [mean_by_group(boxes[:, i], trust[:, i] * (scores + 1e-6)) for i in range(4)]
    corners, object_classes = np.stack(edges, axis=1), np.zeros(count, np.int64)
    object_classes[group] = classes
    joined = Detections.from_corners(np.zeros(count, int), object_classes, corners, mean_by_group(scores, trust.min(1)))

    # Drop a box whose centre lies in the core of none of its tiles: it is a piece of an object that another sees whole.
    centres, cores = (corners[:, :2] + corners[:, 2:])[group] / 2, layout.cores.astype(np.float32)[tile]
    keep = np.zeros(count, bool)
    keep[group[((cores[:, :2] <= centres) & (centres < cores[:, 2:])).all(1)]] = True
    joined = joined[keep & (joined.boxes[:, 2:] > 0).all(1)]
    return joined[np.argsort(-joined.scores, kind="stable")]


def _group(found: Detections, corners: np.ndarray, layout: Layout) -> tuple[int, np.ndarray]:
    """The number of objects, and each detection's object index. `corners` are in the image's pixels."""
    counts, pairs = np.bincount(found.images, minlength=len(layout.tiles)), layout.neighbours()
    chunk = counts[pairs].prod(1).cumsum() // _COMPARISONS_AT_ONCE
    first = counts.cumsum() - counts
    chunks = np.split(pairs, np.flatnonzero(np.diff(chunk)) + 1)
    starts, ends = np.hstack([_link(found, corners, first[some], counts[some], layout.tiles[some]) for some in chunks])
    return connected_components(coo_array((np.ones(len(starts)), (starts, ends)), (len(found),) * 2), directed=False)


def _link(
    found: Detections, corners: np.ndarray, first: np.ndarray, counts: np.ndarray, tiles: np.ndarray
) -> np.ndarray:
    """The rows (2, links) of `found` that pairs of tiles match one to one.

    Args:
        first, counts: (pairs, 2): each tile's range of rows.
        tiles: (pairs, 2, 4).
    """
    low, high = tiles.max(1)[:, [0, 1, 0, 1]], tiles.min(1)[:, [2, 3, 2, 3]]

    def shared_part(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows that reach the shared area, their clipped boxes (4, N), and sorted keys for pair and class."""
        pair, rows = _ranges(first[:, side], counts[:, side])
        clipped = corners[rows].clip(low[pair], high[pair]).astype(np.float32)
        keys = (pair << 32) + found.classes[rows]
        inside = np.flatnonzero((clipped[:, 2] > clipped[:, 0]) & (clipped[:, 3] > clipped[:, 1]))
        inside = inside[np.argsort(keys[inside], kind="stable")]
        return rows[inside], clipped[inside].T.copy(), keys[inside]

    (a, a_boxes, a_keys), (b, b_boxes, b_keys) = shared_part(0), shared_part(1)
    start = np.searchsorted(b_keys, a_keys)
    i, j = _ranges(start, np.searchsorted(b_keys, a_keys, side="right") - start)
    for axis in (1, 0):  # Few boxes overlap, so this leaves little to compute.
        meet = (a_boxes[axis, i] < b_boxes[axis + 2, j]) & (b_boxes[axis, j] < a_boxes[axis + 2, i])
        i, j = i[meet], j[meet]
    overlap = iou(torch.from_numpy(a_boxes.T[i]), torch.from_numpy(b_boxes.T[j])).numpy()
    # Rank by IoU times both scores, so that a confident box pairs with a confident one, not a low-scoring duplicate.
    order = np.argsort(-overlap * found.scores[a[i]] * found.scores[b[j]], kind="stable")
    order = order[overlap[order] >= _SAME_OBJECT_IOU]
    i, j = _one_to_one(i[order], j[order])
    return np.stack([a[i], b[j]])


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenates `arange(start, start + length)` for all ranges. Gives each value's range index, and the values."""
    owner = np.repeat(np.arange(len(starts)), lengths)
    return owner, np.arange(len(owner)) + (starts + lengths - lengths.cumsum())[owner]


def _one_to_one(i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Greedy matching of links that come best first. Each round takes those that are the best left for both ends."""
    taken = [np.zeros((2, 0), int)]
    while len(i):
        best = np.intersect1d(np.unique(i, return_index=True)[1], np.unique(j, return_index=True)[1])
        taken.append(np.stack([i[best], j[best]]))
        free = ~np.isin(i, i[best]) & ~np.isin(j, j[best])
        i, j = i[free], j[free]
    return np.hstack(taken)
