"""Statistics of a dataset's objects, for auto-configuration."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from .records import Problems, Record, box_array, objects_of

FITTING_SHARE = 0.9  # The share of the objects that must fit in a crop.
LARGEST_FITTED_CROP = 256

_MOST_IMAGES, _MOST_PLACES = 2000, 200


def spread_over(items: Any, most: int) -> Any:
    """At most `most` of them, evenly spaced."""
    return items[:: math.ceil(len(items) / most) or 1]


def object_sides(records: Sequence[Record]) -> np.ndarray:
    """The (width, height) of a sample of the objects."""
    sides = np.concatenate([np.zeros((0, 4)), *_sampled_boxes(records)])[:, 2:]
    return sides[sides.min(1) > 0]


def oversized_objects(records: Sequence[Record], crop_size: int) -> Problems:
    """Counts the objects that are larger than a crop, or nothing if enough of them fit."""
    reason = (
        f"objects larger than a crop of {crop_size} px, learnt only in parts unless you shrink the images or set a "
        "larger dataset.crop_size"
    )
    problems, total = Problems(), 0
    for record in records:
        total += len(longer := box_array(objects_of(record))[:, 2:].max(1))
        problems.note(reason, Path(record["file_name"]).name, int((longer > crop_size).sum()))
    return problems if problems.counts.total() > (1 - FITTING_SHARE) * total else Problems()


def crowd_size(records: Sequence[Record], side: int) -> int:
    """The number of objects in a square of `side` px that only the most crowded 1% of the images exceed."""
    peaks = []
    for boxes in _sampled_boxes(records):
        centres = boxes[:, :2] + boxes[:, 2:] / 2
        places = spread_over(centres, _MOST_PLACES)
        peaks.append(KDTree(centres).query_ball_point(places, side / 2, p=np.inf, return_length=True).max())
    return int(np.quantile(peaks or [0], 0.99, method="higher"))


def _sampled_boxes(records: Sequence[Record]) -> list[np.ndarray]:
    """The boxes of each image, for an even sample of the images with objects."""
    return list(map(box_array, spread_over(list(filter(None, map(objects_of, records))), _MOST_IMAGES)))
