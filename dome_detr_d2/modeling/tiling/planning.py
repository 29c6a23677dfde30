"""Density first: from the density pass's map to the places that the detector looks at."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...io.zooming import Readable
from ..density_pass import CELL, REACH
from .grid import Layout, Tiling
from .packing import Mosaic
from .preprocessing import Preprocessing, as_size
from .regions import SMALLEST_SIDE, Regions

_BLOCK = 1024  # A larger image goes through the pass in blocks of this side.
FRINGE = 0.25  # A place that reaches the threshold extends as far as this share of the threshold does.
_MARGINS_PER_TILE = 20
_QUERIES_SHARE = 0.3  # Of a tile's time. The rest goes with its pixels.
_MOST_PAIRS = 2**25  # Pairs of query candidates in a batch. NMS takes about 20 bytes for each.


@dataclass
class Scanner:
    """
    Attributes:
        maps: the pass: from RGB pixels (height, width, 3) to each cell's density and size (2, rows, columns).
        threshold: the density from which a place is looked at. 0 looks everywhere.
        tolerance: as `SizeHead` has it. None if the pass tells no sizes, which are then 0.
    """

    maps: Callable[[np.ndarray], np.ndarray]
    threshold: float
    tolerance: float | None = None

    def __call__(self, image: Readable) -> np.ndarray:
        """The maps of an image of any size. Blocks overlap by what a cell sees, so they have no seams."""
        strips = []
        for rows, own_rows in _blocks(image.shape[0]):
            strip = np.asarray(image[rows, :])
            blocks = [self.maps(strip[:, columns])[:, own_rows, own] for columns, own in _blocks(image.shape[1])]
            strips.append(np.concatenate(blocks, axis=2))
        return np.concatenate(strips, axis=1)

    def if_useful(self, exhaustive: bool) -> "Scanner | None":
        """An `exhaustive` search needs it for the sizes alone."""
        scanner = replace(self, threshold=0.0) if exhaustive else self
        return scanner if scanner.threshold > 0 or scanner.tolerance is not None else None


@dataclass
class Planner:
    """Lays an image out in the cheapest way that looks wherever objects are expected."""

    preprocessing: Preprocessing
    query_budget: int

    @property
    def most_tiles(self) -> int:
        """In one run of the network."""
        return max(_MOST_PAIRS // self.query_budget**2, 1)

    def __call__(self, shape: tuple[int, ...], density: np.ndarray | None = None, threshold: float = 0.0) -> Layout:
        """Without a `density` map, or with a `threshold` of 0, objects are expected everywhere."""
        settings, size = self.preprocessing, as_size(self.preprocessing.tile)
        grid = Tiling.of(shape, size, settings.overlap)
        if not settings.may_skip:
            return grid
        # Costs are in tiles. An image that is narrower than a tile has narrower ones in its grid.
        shown = np.maximum(np.minimum(grid.image_size, size), as_size(settings.size)).prod()
        choices: list[tuple[float, Layout]] = [(grid.num_inputs * min(shown / math.prod(size), 1), grid)]
        across = min(settings.region_tiles, math.isqrt(self.most_tiles))
        if across > 1 and grid.num_inputs > 1 and size == as_size(settings.size) and min(size) >= SMALLEST_SIDE:
            regions = Regions.of(grid.image_size, size, settings.overlap, across)
            area = sum(math.prod(regions.input_size(i)) for i in range(regions.num_inputs)) / math.prod(size)
            choices.append(((1 - _QUERIES_SHARE) * area + _QUERIES_SHARE * len(regions.tiles), regions))
        if density is not None and threshold > 0:
            places = _patches(density, threshold, grid.image_size, size, settings.overlap)
            mosaic = Mosaic.of(grid.image_size, *places, size)
            choices.append((mosaic.num_inputs, mosaic))
        return min(choices, key=lambda choice: choice[0])[1]


def _blocks(length: int) -> list[tuple[slice, slice]]:
    """Along one axis: each block's pixels, and which of its cells count."""
    spans = [(start, max(start - REACH, 0)) for start in range(0, length, _BLOCK)]
    return [
        (slice(first, start + _BLOCK + REACH), slice((start - first) // CELL, (start - first + _BLOCK) // CELL))
        for start, first in spans
    ]


def _patches(
    density: np.ndarray, threshold: float, image_size: tuple[int, int], size: tuple[int, int], overlap: float
) -> tuple[np.ndarray, np.ndarray]:
    """Corners (N, 4) around each connected place, and their cores. A place that is larger than a tile is cut up."""
    occupied = ~(density < FRINGE * threshold)  # So that NaN is looked at.
    margin = max(min(size) // _MARGINS_PER_TILE // CELL, 1)
    widened = cv2.dilate(occupied.view(np.uint8), np.ones((2 * margin + 1,) * 2, np.uint8))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(widened, connectivity=4)
    places = np.unique(labels[~(density < threshold)]).astype(int)
    cells = statistics[places].astype(int)
    low = CELL * cells[:, :2]
    high = np.minimum(low + CELL * cells[:, 2:4], image_size[::-1])
    boxes, fits = np.hstack([low, high]), (high - low <= size[::-1]).all(1)

    patches, cores = [boxes[fits]], [boxes[fits]]
    for place, (x, y, right, bottom) in zip(places[~fits], boxes[~fits], strict=True):
        parts = Tiling.of((bottom - y, right - x), size, overlap, snug=True)
        corner = np.array([x, y, x, y])
        needed = [(occupied[own] & (labels[own] == place)).any() for own in map(cells_of, parts.cores + corner)]
        patches.append(parts.tiles[needed] + corner)
        cores.append(parts.cores[needed] + corner)
    return np.concatenate(patches), np.concatenate(cores)


def cells_of(corners: np.ndarray) -> tuple[slice, slice]:
    """Those that a box in pixels reaches into."""
    x0, y0, x1, y1 = corners.tolist()
    return slice(int(y0 // CELL), int(-(-y1 // CELL))), slice(int(x0 // CELL), int(-(-x1 // CELL)))
