"""The two ways in which VisDrone's ignored regions hide boxes. Each gives a mask of the boxes that stay."""

import numpy as np

from ..structures.detections import box_intersection


def outside_each(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """The rule of Dome-DETR's authors: a box goes if one region covers half of it. They compute it in float32."""
    boxes, regions = boxes.astype(np.float32), regions.astype(np.float32)
    covered, area = box_intersection(boxes[:, None], regions), boxes[:, 2:].prod(1, keepdims=True)
    return ~((covered >= area / 2) & (area > 0)).any(1)


def outside_union(boxes: np.ndarray, regions: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """The toolkit's rule: a box goes if the regions together cover half of it, counted in whole pixels."""
    if len(regions) == 0:
        return np.ones(len(boxes), bool)
    height, width = image_size
    mask = np.zeros(image_size, np.int32)
    for x, y, w, h in _whole(regions):
        mask[y - 1 : y + h, x - 1 : x + w] = 1  # One pixel more than the region, as MATLAB's inclusive ranges give.
    summed = np.pad(mask.cumsum(0).cumsum(1), [(1, 0), (1, 0)])

    x, y, w, h = _whole(boxes).T
    (x0, x1), (y0, y1) = np.minimum([x, x + w], width), np.minimum([y, y + h], height)
    return summed[y1, x1] - summed[y0, x1] - summed[y1, x0] + summed[y0, x0] < w * h / 2


def _whole(boxes: np.ndarray) -> np.ndarray:
    """Rounded as MATLAB does, halves upwards, and at least 1."""
    return np.floor(boxes + 0.5).clip(min=1).astype(int)
