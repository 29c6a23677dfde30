"""At which zooms an image is shown to the detector, which knows objects only at the sizes that it has learnt.

The density pass gives each cell a size, in octaves above that. A level is the size that a zoom is made for, so level 1
halves the image.
"""

from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from scipy.spatial import KDTree

from ...ops.boxes import iou
from ...structures.detections import Detections
from ..density_pass import CELL

SMALLEST_SIZE = -1.25  # Enlarging brings no detail, and below this too little is left.

SURE = 0.3  # The density from which a cell's size counts.
_LEAST_WEIGHT = 2.0  # About one small object.
_COVERED = 1.25  # A level serves the sizes that are this near it.
_SAME_OBJECT_IOU = 0.5


def typical_size(density: np.ndarray, sizes: np.ndarray) -> float | None:
    """The median over the objects in the density pass's maps, or None if it sees too little."""
    sure = density >= SURE
    own = sizes[sure]
    if not (density[sure] * 2.0**-own).sum() >= _LEAST_WEIGHT:
        return None
    weights = density[sure] * 4.0**-own  # A larger object has more cells, and no more say.
    return float(np.quantile(own, 0.5, weights=weights, method="inverted_cdf"))


def further_levels(density: np.ndarray, sizes: np.ndarray, main: float) -> list[tuple[float, np.ndarray]]:
    """Those that the objects need which are far larger or smaller than the rest, each with their density alone."""
    levels, level = [], main
    while (size := typical_size(density := density * (np.abs(sizes - level) > _COVERED), sizes)) is not None:
        levels.append((max(level := size, main - 1), density * (np.abs(sizes - level) <= _COVERED)))
    return levels


def merge_levels(found: list[Detections], levels: list[float], sizes: np.ndarray) -> Detections:
    """From each level's detections, in the pixels that `sizes` was scanned in.

    A level sees a much larger object in pieces, and a much smaller one as a blur, so it leaves those to another.
    """
    if len(found) == 1:
        return found[0]
    every = Detections.join([replace(own, images=np.full(len(own), i)) for i, own in enumerate(found)])
    column, row = ((every.boxes[:, :2] + every.boxes[:, 2:] / 2) // CELL).astype(int).T
    distances = np.abs(sizes[row.clip(0, len(sizes) - 1), column.clip(0, sizes.shape[1] - 1)] - np.c_[levels])
    every = every[
        distances[every.images, np.arange(len(every))] <= np.maximum(distances.min(0) + _COVERED / 2, _COVERED)
    ]
    return _without_duplicates(every[np.argsort(-every.scores, kind="stable")])


def _without_duplicates(found: Detections) -> Detections:
    """Of two levels' boxes on one object, the first stays. NMS would take quadratic time on a raster."""
    centres, further = found.boxes[:, :2] + found.boxes[:, 2:] / 2, np.flatnonzero(found.images)
    near = KDTree(centres).query_ball_point(centres[further], found.boxes[further, 2:].max(1) / 2, p=np.inf)
    a, b = further.repeat(list(map(len, near))), np.fromiter(chain.from_iterable(near), int)
    corners = torch.from_numpy(found.corners)
    same = iou(corners[a], corners[b]).numpy() >= _SAME_OBJECT_IOU
    same &= (found.classes[a] == found.classes[b]) & (found.images[a] != found.images[b])
    return found[np.delete(np.arange(len(found)), np.maximum(a, b)[same])]
