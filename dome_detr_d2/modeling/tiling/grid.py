"""Cuts an image into overlapping tiles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...io.images import Pixels
from .preprocessing import Sides, as_size


@dataclass
class Tiling:
    """Tiles row by row, as corners in pixels. Their cores meet in the middle of the overlaps and fill the image."""

    image_size: tuple[int, int]
    shape: tuple[int, int]
    tiles: np.ndarray  # (tiles, 4)
    cores: np.ndarray  # (tiles, 4)

    @classmethod
    def of(cls, shape: tuple[int, ...], sides: Sides, overlap: float) -> "Tiling":
        """Evenly spaced tiles. With `sides` of 0, or ones that hold the image, the image is the one tile."""
        image_size = (shape[0], shape[1])
        rows, columns = (
            _spans(length, side or length, overlap) for length, side in zip(image_size, as_size(sides), strict=True)
        )
        both = np.stack(np.broadcast_arrays(columns[None], rows[:, None]), axis=-1).reshape(-1, 2, 4)
        return cls(image_size, (len(rows), len(columns)), both[:, 0], both[:, 1])

    @property
    def side(self) -> int:
        """The tiles' longer side."""
        return int(self.tiles[0].max())

    def cut(self, image: Pixels) -> Iterator[np.ndarray]:
        """The tiles' pixels. A raster is read one row of tiles at a time."""
        for row in self.tiles.reshape(*self.shape, 4).tolist():
            strip = image[row[0][1] : row[0][3], :]
            yield from (strip[:, x0:x1] for x0, _, x1, _ in row)

    def neighbours(self) -> np.ndarray:
        """(pairs, 2): each two tiles that are next to each other, diagonally too."""
        grid = np.arange(len(self.tiles)).reshape(self.shape)
        right, down = (grid[:, :-1], grid[:, 1:]), (grid[:-1], grid[1:])
        diagonals = (grid[:-1, :-1], grid[1:, 1:]), (grid[:-1, 1:], grid[1:, :-1])
        return np.concatenate([np.stack(pair, axis=-1).reshape(-1, 2) for pair in (right, down, *diagonals)])


def _spans(length: int, side: int, overlap: float) -> np.ndarray:
    """(tiles, 4) along one axis: each tile's start and end, then its core's."""
    side = min(side, length)
    starts = np.linspace(0, length - side, math.ceil((length - side) / (side * (1 - overlap))) + 1).round().astype(int)
    seams = np.concatenate([[0], (starts[1:] + starts[:-1] + side) // 2, [length]])
    return np.stack([starts, starts + side, seams[:-1], seams[1:]], axis=1)
