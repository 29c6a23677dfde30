"""Crops made of four patches. They hold far more objects, and look like the tiles that prediction packs."""

from collections.abc import Callable

import numpy as np

from ..modeling.density_pass import CELL
from .mapper import Sample
from .transforms.crops import PaddedCrop

_SEAMS = (0.3, 0.7)  # Where they may lie, as shares of the side.
_AROUND_OBJECTS, _INSET = 0.8, 0.15  # So many patches hold an object's centre, this share of their sides from the edge.


def patchwork(first: Sample, draw: Callable[[], Sample], side: int) -> Sample:
    """A square of two columns, each cut in two at a height of its own. `draw` gives the samples after the `first`."""
    x, left, right = CELL * (np.random.uniform(*_SEAMS, 3) * side / CELL).round().astype(int)
    slots = np.array([[0, 0, x, left], [x, 0, side, right], [0, left, x, side], [x, right, side, side]])
    image, boxes, classes = np.empty((side, side, 3), np.uint8), [], []
    for (x0, y0, x1, y1), sample in zip(slots, [first, draw(), draw(), draw()], strict=True):
        crop = _patch_of(sample, np.array([x1 - x0, y1 - y0]))
        image[y0:y1, x0:x1] = crop.apply_image(sample.image)
        boxes.append(crop.apply_box(sample.boxes) + np.array([x0, y0, x0, y0]))
        classes.append(sample.classes)
    return Sample(image, np.concatenate(boxes), np.concatenate(classes)).clipped()


def _patch_of(sample: Sample, sides: np.ndarray) -> PaddedCrop:
    extent = np.array(sample.image.shape[1::-1])
    point = np.random.rand(2) * extent
    if len(sample.boxes) and np.random.rand() < _AROUND_OBJECTS:
        point = sample.boxes[np.random.randint(len(sample.boxes))].reshape(2, 2).mean(0)
    return PaddedCrop.within(extent, point - np.random.uniform(_INSET, 1 - _INSET, 2) * sides, sides)
