"""Drops the boxes that VisDrone's ignored regions cover, by one of two rules."""

from collections.abc import Sequence

import numpy as np

from ..data.datasets.records import Record
from ..errors import UserError
from ..structures.detections import Detections
from .protocols import Protocol
from .truth import Truth, box_intersection


def without_regions(
    records: Sequence[Record], truth: Truth, detections: Detections, protocol: Protocol
) -> tuple[Truth, Detections]:
    if protocol.regions is None:
        return truth, detections
    keep_truth, kept = [], []
    by_image = zip(records, truth.by_image(len(records)), detections.by_image(len(records)), strict=True)
    for record, objects, found in by_image:
        regions = np.concatenate([np.reshape(record.get("ignored_regions", []), (-1, 4)), objects.boxes[objects.crowd]])
        if protocol.regions == "each":
            keep_truth.append(np.ones(len(objects), bool))
            kept.append(found[outside_each(found.boxes, regions)])
        elif "height" not in record:
            raise UserError(
                f"The {protocol.name} protocol needs the size of the image {record['file_name']}. Put the images "
                "beside the annotations, or give --image-sizes."
            )
        else:
            size = record["height"], record["width"]
            stays = outside_union(np.concatenate([objects.boxes, found.boxes]), regions, size)
            keep_truth.append(stays[: len(objects)])
            kept.append(found[stays[len(objects) :]])
    return truth[np.concatenate(keep_truth)], Detections.join(kept)


def outside_each(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Dome-DETR's rule, in float32 as in its code: keeps a box unless one region covers half of it."""
    boxes, regions = boxes.astype(np.float32), regions.astype(np.float32)
    covered, area = box_intersection(boxes[:, None], regions), boxes[:, 2:].prod(1, keepdims=True)
    return ~((covered >= area / 2) & (area > 0)).any(1)


def outside_union(boxes: np.ndarray, regions: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """The toolkit's rule: keeps a box unless the regions together cover half of it, counted in whole pixels."""
    if len(regions) == 0:
        return np.ones(len(boxes), bool)
    height, width = image_size
    mask = np.zeros(image_size, np.int32)
    for x, y, w, h in _round(regions):
        mask[y - 1 : y + h, x - 1 : x + w] = 1  # One pixel more than the region, as MATLAB's inclusive ranges give.
    integral = np.pad(mask.cumsum(0).cumsum(1), [(1, 0), (1, 0)])

    x, y, w, h = _round(boxes).T
    (x0, x1), (y0, y1) = np.minimum([x, x + w], width), np.minimum([y, y + h], height)
    return integral[y1, x1] - integral[y0, x1] - integral[y1, x0] + integral[y0, x0] < w * h / 2


def _round(boxes: np.ndarray) -> np.ndarray:
    """Rounded as MATLAB does, halves upwards, and at least 1."""
    return np.floor(boxes + 0.5).clip(min=1).astype(int)
