"""Statistics of a dataset's objects, for auto-configuration."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ...io.georeference import ground_resolution
from ...io.zooming import zoom_of_file
from .records import Problems, Record, box_array, make_annotation, objects_of

FITTING_SHARE = 0.9  # The share of the objects that must fit in a crop.
LARGEST_FITTED_CROP = 256

_MOST_IMAGES, _MOST_PLACES = 2000, 200
_IMAGES_FOR_RESOLUTION = 100


def spread_over(items: Any, most: int) -> Any:
    """At most `most` of them, evenly spaced."""
    return items[:: math.ceil(len(items) / most) or 1]


def object_sides(records: Sequence[Record]) -> np.ndarray:
    """The (width, height) of a sample of the objects."""
    sides = np.concatenate([np.zeros((0, 4)), *_sampled_boxes(records)])[:, 2:]
    return sides[sides.min(1) > 0]


def usual_sizes(records: Sequence[Record], num_classes: int) -> np.ndarray:
    """Each class's median of the root of its boxes' areas. A class without objects gets that of all."""
    objects = [item for record in records for item in objects_of(record)]
    sizes, classes = np.sqrt(box_array(objects)[:, 2:].prod(1)), np.array([item["category_id"] for item in objects])
    return np.array([np.median(own if len(own := sizes[classes == k]) else sizes) for k in range(num_classes)])


def sampled_resolutions(records: Sequence[Record]) -> list[np.ndarray | None]:
    return [ground_resolution(record["file_name"]) for record in spread_over(records, _IMAGES_FOR_RESOLUTION)]


def at_resolution(records: Sequence[Record], resolution: float) -> list[Record]:
    """A sample of them, with the boxes that they have once they are resampled."""
    resampled = []
    for record in spread_over(list(filter(objects_of, records)), _MOST_IMAGES):
        objects, zoom = objects_of(record), zoom_of_file(resolution, record["file_name"])
        boxes = zip(box_array(objects) * np.tile(zoom, 2), objects, strict=True)
        resampled.append(record | {"annotations": [make_annotation(box, item["category_id"]) for box, item in boxes]})
    return resampled


def oversized_objects(records: Sequence[Record], crop_size: int) -> Problems:
    """Counts the objects that are larger than a crop, or nothing if enough of them fit."""
    reason = f"objects larger than a crop of {crop_size} px, which a model finds whole only where it zooms by itself"
    problems, total = Problems(), 0
    for record in records:
        total += len(longer := box_array(objects_of(record))[:, 2:].max(1))
        problems.note(reason, Path(record["file_name"]).name, int((longer > crop_size).sum()))
    return problems if problems.counts.total() > (1 - FITTING_SHARE) * total else Problems()


def crowds(records: Sequence[Record], side: int) -> tuple[float, int]:
    """The objects in a square of `side` px around one: in the median image, and in the most crowded 1% at the peak."""
    counts = []
    for boxes in _sampled_boxes(records):
        centres = boxes[:, :2] + boxes[:, 2:] / 2
        places = spread_over(centres, _MOST_PLACES)
        own = KDTree(centres).query_ball_point(places, side / 2, p=np.inf, return_length=True)
        counts.append((own.mean(), own.max()))
    means, peaks = np.transpose(counts or [(0, 0)])
    return float(np.median(means)), int(np.quantile(peaks, 0.99, method="higher"))


def _sampled_boxes(records: Sequence[Record]) -> list[np.ndarray]:
    """The boxes of each image, for an even sample of the images with objects."""
    return list(map(box_array, spread_over(list(filter(None, map(objects_of, records))), _MOST_IMAGES)))
