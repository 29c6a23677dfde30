"""Cuts a large image into blocks, some of which can be held out."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..records import Record, box_array

_FEWEST_PIXELS = 1000**2
_USUAL_BLOCKS, _SIDES = 30, (256, 2048)


@dataclass(frozen=True)
class Block:
    window: tuple[int, int, int, int]  # Corners in pixels.

    def __str__(self) -> str:
        """What follows its image's name, as in a W3C media fragment."""
        x0, y0, x1, y1 = self.window
        return f"#xywh={x0},{y0},{x1 - x0},{y1 - y0}"

    def holds(self, boxes: np.ndarray) -> np.ndarray:
        """Which boxes (N, 4) as (x, y, w, h) have their centre in it."""
        centres = boxes[:, :2] + boxes[:, 2:] / 2
        return ((self.window[:2] <= centres) & (centres < self.window[2:])).all(1)

    def cut_from(self, record: Record) -> Record:
        """The block as an image of its own. An object centred outside it becomes a crowd, which scoring ignores."""
        x0, y0, x1, y1 = self.window
        boxes, regions = box_array(record["annotations"]), np.reshape(record.get("ignored_regions", []), (-1, 4))
        annotations = [
            item | {"bbox": box} | ({} if is_own else {"iscrowd": 1})
            for item, box, is_own in zip(record["annotations"], self._clip(boxes), self.holds(boxes), strict=True)
            if min(box[2:]) > 0
        ]
        return record | {
            "image_id": f"{record['image_id']}{self}",
            "name": f"{record['name']}{self}",
            "digest": f"{record['digest']}{self}",
            "window": self.window,
            "height": y1 - y0,
            "width": x1 - x0,
            "annotations": annotations,
            "ignored_regions": [box for box in self._clip(regions) if min(box[2:]) > 0],
        }

    def _clip(self, boxes: np.ndarray) -> list[list[float]]:
        start, end = self.window[:2], self.window[2:]
        low, high = boxes[:, :2].clip(start, end), (boxes[:, :2] + boxes[:, 2:]).clip(start, end)
        return np.hstack([low - start, high - low]).tolist()


def blocks_of(record: Record) -> list[Block]:
    """A grid that depends on the image's size alone, or none for a small image."""
    height, width = record["height"], record["width"]
    if height * width < _FEWEST_PIXELS:
        return []
    side = np.clip(math.sqrt(height * width / _USUAL_BLOCKS), *_SIDES)
    rows, columns = (np.linspace(0, x, max(round(x / side), 1) + 1).astype(int).tolist() for x in (height, width))
    return [Block((x0, y0, x1, y1)) for y0, y1 in pairwise(rows) for x0, x1 in pairwise(columns)]


def without(record: Record, blocks: list[Block]) -> Record:
    """The image with those blocks hidden, and without their objects."""
    boxes = box_array(record["annotations"])
    gone = np.any([block.holds(boxes) for block in blocks], axis=0)
    kept = [item for item, is_gone in zip(record["annotations"], gone, strict=True) if not is_gone]
    return record | {"annotations": kept, "hidden": [block.window for block in blocks]}
