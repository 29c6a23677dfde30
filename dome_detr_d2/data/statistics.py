"""What a dataset's objects are like, for the settings that depend on that."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from .records import Record, box_array, is_trained_on

_MOST_IMAGES, _MOST_PLACES = 2000, 200


def spread_over(items: Any, most: int) -> Any:
    """At most `most` of them, evenly spaced."""
    return items[:: math.ceil(len(items) / most) or 1]


def object_sides(records: Sequence[Record]) -> np.ndarray:
    """The (width, height) of many of the objects."""
    annotations = [item for record in spread_over(records, _MOST_IMAGES) for item in record.get("annotations", [])]
    sides = box_array(list(filter(is_trained_on, annotations)))[:, 2:]
    return sides[sides.min(1) > 0]


def crowd_size(records: Sequence[Record], side: int) -> int:
    """The number of objects in a square of `side` px that only the most crowded 1% of the images exceed."""
    peaks = []
    for record in spread_over(records, _MOST_IMAGES):
        if len(boxes := box_array(record.get("annotations", []))):
            centres = boxes[:, :2] + boxes[:, 2:] / 2
            places = spread_over(centres, _MOST_PLACES)
            peaks.append(KDTree(centres).query_ball_point(places, side / 2, p=np.inf, return_length=True).max())
    return int(np.quantile(peaks or [0], 0.99, method="higher"))
