"""What a dataset's objects are like, for the settings that depend on that."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from .records import Record, box_array, objects_of

_MOST_IMAGES, _MOST_PLACES = 2000, 200


def spread_over(items: Any, most: int) -> Any:
    """At most `most` of them, evenly spaced."""
    return items[:: math.ceil(len(items) / most) or 1]


def object_sides(records: Sequence[Record]) -> np.ndarray:
    """The (width, height) of many of the objects."""
    sides = np.concatenate([np.zeros((0, 4)), *_sampled_boxes(records)])[:, 2:]
    return sides[sides.min(1) > 0]


def crowd_size(records: Sequence[Record], side: int) -> int:
    """The number of objects in a square of `side` px that only the most crowded 1% of the images exceed."""
    peaks = []
    for boxes in _sampled_boxes(records):
        centres = boxes[:, :2] + boxes[:, 2:] / 2
        places = spread_over(centres, _MOST_PLACES)
        peaks.append(KDTree(centres).query_ball_point(places, side / 2, p=np.inf, return_length=True).max())
    return int(np.quantile(peaks or [0], 0.99, method="higher"))


def _sampled_boxes(records: Sequence[Record]) -> list[np.ndarray]:
    """Those of each of many images that have any."""
    return list(map(box_array, spread_over(list(filter(None, map(objects_of, records))), _MOST_IMAGES)))
