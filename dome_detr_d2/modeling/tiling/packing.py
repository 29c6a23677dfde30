"""Packs patches of an image side by side into tiles, so that the detector is not run on the ground between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from ...io.zooming import Readable
from ...structures.detections import Detections
from ..density_pass import CELL
from .grid import GroupedLayout

_PATCHES_AT_ONCE = 128  # Packing is quadratic, and a raster is read faster where its patches lie close together.


@dataclass
class Mosaic(GroupedLayout):
    """Its `tiles` are patches. A core is the part that was asked for, and context fills the rest of its slot."""

    @classmethod
    def of(cls, image_size: tuple[int, int], patches: np.ndarray, cores: np.ndarray, size: tuple[int, int]) -> "Mosaic":
        """`patches` and `cores` are corners (N, 4) in pixels. No patch may be larger than `size`.

        Patches move by whole cells where they can, so that the finest levels see them as in the whole image.
        """
        first, last = _floor(patches[:, :2]), -_floor(-patches[:, 2:])
        sides, from_the_top = np.minimum(last - first, size[::-1]), np.argsort(patches[:, 1], kind="stable")
        groups = np.split(from_the_top, range(_PATCHES_AT_ONCE, len(patches), _PATCHES_AT_ONCE))
        inputs = [slots for group in groups for slots in _pack(group, sides, size)]
        table = np.array([slot for slots in inputs for slot in slots], int).reshape(-1, 5)
        order, origins, extent = table[:, 0], table[:, 1:3], np.array(image_size[::-1])
        shown = np.minimum(table[:, 3:] - origins, extent)
        low = first[order] - _floor((shown - sides[order]) // 2)
        low = low.clip(patches[order, 2:] - shown, patches[order, :2]).clip(0, extent - shown)
        starts = np.cumsum([0, *map(len, inputs)])
        return cls(image_size, np.hstack([low, low + shown]), cores[order], size, origins, starts)

    def cut(self, image: Readable) -> Iterator[np.ndarray]:
        for index in range(self.num_inputs):
            pixels, missing = np.zeros((*self.size, 3), np.uint8), np.zeros((*self.size, 3), bool)
            for (x0, y0, x1, y1), _, (x, y) in zip(*(part.tolist() for part in self.shown_in(index)), strict=True):
                slot, patch = np.s_[y : y + y1 - y0, x : x + x1 - x0], image[y0:y1, x0:x1]
                pixels[slot], missing[slot] = patch, np.ma.getmask(patch)
            yield np.ma.array(pixels, mask=missing) if missing.any() else pixels

    def unpack(self, index: int, found: Detections) -> Detections:
        """A box belongs to the patch that holds its centre, and ends where that does."""
        tiles, _, origins = self.shown_in(index)
        sides = tiles[:, 2:] - tiles[:, :2]
        centres = found.boxes[:, :2] + found.boxes[:, 2:] / 2 - origins[:, None]
        patch, rows = ((centres >= 0) & (centres < sides[:, None])).all(2).nonzero()
        corners = (found.corners[rows] - np.tile(origins[patch], 2)).clip(0, np.tile(sides[patch], 2))
        return Detections.from_corners(self.starts[index] + patch, found.classes[rows], corners, found.scores[rows])


def _pack(patches: np.ndarray, sides: np.ndarray, size: tuple[int, int]) -> list[list[tuple[int, ...]]]:
    """Shelf packing, tallest first. For each input its slots, which fill it, as (patch, x0, y0, x1, y1)."""
    patches = patches[np.argsort(-sides[patches, 1], kind="stable")]
    shelves = _first_fit(sides[patches, 0].tolist(), size[1])
    heights = [sides[patches[shelf[0][0]], 1] for shelf in shelves]
    return [
        [(patches[i], x0, y0, x1, y1) for shelf, y0, y1 in stack for i, x0, x1 in shelves[shelf]]
        for stack in _first_fit(heights, size[0])
    ]


def _first_fit(lengths: list[int], room: int) -> list[list[tuple[int, int, int]]]:
    """Puts each length into the first bin that has room. Gives (index, start, end), with a bin's slack shared out."""
    bins: list[list[int]] = []
    free: list[int] = []
    for i, length in enumerate(lengths):
        if (chosen := next((k for k, left in enumerate(free) if left >= length), len(bins))) == len(bins):
            bins.append([])
            free.append(room)
        bins[chosen].append(i)
        free[chosen] -= length
    spans = []
    for items, slack in zip(bins, free, strict=True):
        packed = accumulate(lengths[i] for i in items[:-1])
        seams = [end + _floor(slack * n // len(items)) for n, end in enumerate(packed, start=1)]
        spans.append(list(zip(items, [0, *seams], [*seams, room], strict=True)))
    return spans


def _floor(pixels: Any) -> Any:
    return pixels // CELL * CELL
