"""Boxes on an image: thin lines and a legend.

Detectron2's `Visualizer` puts a label on each box, which hides a tiny object, and draws each as a Matplotlib artist.
"""

import colorsys
from collections import Counter
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from detectron2.structures import Instances

from ..io.images import Pixels
from .legend import Colour, Entry, with_legend

LARGEST_JPEG = 50_000  # The format ends at 65,500 px, and a legend needs room.

_LARGEST_OVERVIEW = 5000
_FIRST_COLOURS = [(255, 64, 64), (0, 255, 255), (255, 230, 0), (255, 80, 255), (60, 255, 60), (70, 130, 255)]


@cache
def class_colour(index: int) -> Colour:
    if index < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[index]
    # Steps of the golden ratio keep any number of hues apart.
    red, green, blue = colorsys.hsv_to_rgb((0.08 + 0.618 * (index - len(_FIRST_COLOURS))) % 1, 0.55, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def choose_scale(shape: Sequence[int], at_least: int, at_most: int) -> float:
    """The factor that brings the longer side between the two lengths. An enlargement is by a whole number."""
    longest = max(shape[:2])
    return at_most / longest if longest > at_most else -(-at_least // longest)


def rescale(image: np.ndarray, scale: float) -> np.ndarray:
    """A resized copy, at least 1 px on each side."""
    height, width = (max(round(side * scale), 1) for side in image.shape[:2])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_NEAREST if scale >= 1 else cv2.INTER_LINEAR)


def overview_step(image: Pixels) -> int:
    return -(-max(image.shape[:2]) // _LARGEST_OVERVIEW)


def backdrop(image: Pixels, at_least: int = 1, at_most: int = LARGEST_JPEG) -> tuple[np.ndarray, float]:
    """A copy to draw on, and its scale. A small image is enlarged, and a huge one shown as an overview."""
    longest, step = max(image.shape[:2]), overview_step(image)
    if not isinstance(image, np.ndarray) and step > 1:
        return image.overview(step), -(-longest // step) / longest
    scale = choose_scale(image.shape, at_least, at_most)
    return rescale(np.asarray(image[:, :]), scale), scale


def draw_boxes(picture: np.ndarray, corners: np.ndarray, colours: Sequence[Colour]) -> None:
    """Draws each box just outside its object's pixels, with the first box on top."""
    whole_pixels = corners.clip(-2, max(picture.shape) + 2).round().astype(int).tolist()
    for (x0, y0, x1, y1), colour in zip(whole_pixels[::-1], colours[::-1], strict=True):
        cv2.rectangle(picture, (x0 - 1, y0 - 1), (x1, y1), colour)


def draw_classes(
    picture: np.ndarray, corners: np.ndarray, classes: list[int], names: Sequence[str], caption: str = ""
) -> np.ndarray:
    """Draws on `picture`, and gives it with each class's count below it."""
    draw_boxes(picture, corners, [class_colour(index) for index in classes])
    counts = sorted(Counter(classes).items())
    entries: list[Entry] = [(f"{names[index]}: {count}", class_colour(index)) for index, count in counts]
    return with_legend(picture, [*entries, (caption, None)] if caption else entries)


def draw_detections(
    image: Pixels, instances: Instances, class_names: Sequence[str], at_least: int = 1, at_most: int = LARGEST_JPEG
) -> np.ndarray:
    picture, scale = backdrop(image, at_least, at_most)
    corners, classes = instances.pred_boxes.tensor.numpy() * scale, instances.pred_classes.tolist()
    return draw_classes(picture, corners, classes, class_names, "" if classes else "no detections")


def tallest_legend(width: int, class_names: Sequence[str]) -> int:
    """The height that `draw_detections` adds at most."""
    return len(with_legend(np.zeros((0, width, 3), np.uint8), [(f"{name}: 0000", (0, 0, 0)) for name in class_names]))
