"""Detections on an image: thin lines and a legend, because a label on each box would hide a tiny object."""

import colorsys
from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
from detectron2.structures import Instances

from .legend import Colour, with_legend

_FIRST_COLOURS = [(255, 64, 64), (0, 255, 255), (255, 230, 0), (255, 80, 255), (60, 255, 60), (70, 130, 255)]


def class_colour(index: int) -> Colour:
    if index < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[index]
    # Steps of the golden ratio keep any number of hues apart.
    red, green, blue = colorsys.hsv_to_rgb((0.08 + 0.618 * (index - len(_FIRST_COLOURS))) % 1, 0.55, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def enlarge(image: np.ndarray, zoom: int) -> np.ndarray:
    return cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)


def draw_detections(image: np.ndarray, instances: Instances, class_names: Sequence[str], zoom: int = 1) -> np.ndarray:
    """The image, `zoom` times as large, with the boxes on it and each class's count below it."""
    picture = enlarge(image, zoom)
    classes = instances.pred_classes.tolist()
    corners = (instances.pred_boxes.tensor * zoom).round().long().tolist()
    for (x0, y0, x1, y1), index in zip(corners[::-1], classes[::-1], strict=True):  # The best end up on top.
        cv2.rectangle(picture, (x0 - 1, y0 - 1), (x1, y1), class_colour(index))  # Just outside the object's pixels.
    counts = sorted(Counter(classes).items())
    entries = [(f"{class_names[index]}: {count}", class_colour(index)) for index, count in counts]
    return with_legend(picture, entries or [("no detections", None)])
