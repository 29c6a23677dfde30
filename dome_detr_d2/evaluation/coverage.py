"""How much of the images a model looked at, and which objects lay elsewhere."""

import numpy as np

from ..data.datasets.records import Record, box_array, objects_of

_STEP = 4  # Pixels between the places that are counted.


def coverage(record: Record, image_size: tuple[int, int], looked_at: np.ndarray) -> tuple[int, int, int]:
    """The area that was looked at, the whole area, and the number of objects whose centre lay outside.

    Args:
        looked_at: corners (N, 4) as shares of the image. They may overlap.
    """
    extent = -(-np.array(image_size[::-1]) // _STEP)
    mask = np.zeros(extent[::-1], bool)
    for x0, y0, x1, y1 in (looked_at * np.tile(extent, 2)).round().astype(int).tolist():
        mask[y0:y1, x0:x1] = True
    boxes = box_array(objects_of(record))
    x, y = ((boxes[:, :2] + boxes[:, 2:] / 2) // _STEP).clip(0, extent - 1).astype(int).T
    return int(np.count_nonzero(mask)), mask.size, int(np.count_nonzero(~mask[y, x]))
