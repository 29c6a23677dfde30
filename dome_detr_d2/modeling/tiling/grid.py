"""Cuts an image into overlapping tiles."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from ...io.zooming import Readable
from ...structures.detections import Detections
from .preprocessing import Sides, as_size


@dataclass
class Layout(ABC):
    """Which parts of an image the network's inputs show. An object belongs to the tile whose core holds its centre."""

    image_size: tuple[int, int]
    tiles: np.ndarray  # (tiles, 4): corners in pixels
    cores: np.ndarray  # (tiles, 4)

    @property
    def side(self) -> int:
        """The tiles' longest side."""
        return int((self.tiles[:, 2:] - self.tiles[:, :2]).max(initial=1))

    @property
    @abstractmethod
    def num_inputs(self) -> int: ...

    @abstractmethod
    def cut(self, image: Readable) -> Iterator[np.ndarray]:
        """Each input's pixels."""

    def input_size(self, index: int) -> tuple[int, int] | None:
        """The size that an input must be padded to, if that is not the model's own."""
        return None

    @abstractmethod
    def shown_in(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An input's tiles, their cores, and where (x, y) in the input they start."""

    @abstractmethod
    def unpack(self, index: int, found: Detections) -> Detections:
        """An input's detections tile by tile, each with its tile as its image and in that tile's pixels."""

    @abstractmethod
    def neighbours(self) -> np.ndarray:
        """(pairs, 2): the tiles that may show the same object."""


@dataclass
class GroupedLayout(Layout):
    """An input shows several tiles, none of them larger than `size`."""

    size: tuple[int, int]
    origins: np.ndarray  # (tiles, 2): where in its input each tile starts, as (x, y)
    starts: np.ndarray  # (inputs + 1,): each input's first tile

    @property
    def num_inputs(self) -> int:
        return len(self.starts) - 1

    def shown_in(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own = slice(*self.starts[index : index + 2])
        return self.tiles[own], self.cores[own], self.origins[own]

    def neighbours(self) -> np.ndarray:
        pairs = KDTree(self.tiles[:, :2]).query_pairs(max(self.size), p=np.inf, output_type="ndarray")
        both = self.tiles[pairs]
        return pairs[(both[..., :2].max(1) < both[..., 2:].min(1)).all(1)]


@dataclass
class Tiling(Layout):
    """One input a tile, row by row. The cores meet in the middle of the overlaps and fill the image."""

    shape: tuple[int, int]

    @classmethod
    def of(cls, shape: tuple[int, ...], sides: Sides, overlap: float, snug: bool = False) -> "Tiling":
        """Evenly spaced tiles. With `sides` of 0, or ones that hold the image, the image is the one tile.

        Args:
            snug: the tiles shrink until they overlap by no more than they must.
        """
        image_size, starts, size = (shape[0], shape[1]), [], []
        for length, longest in zip(image_size, as_size(sides), strict=True):
            side = min(longest or length, length)
            count = math.ceil((length - side) / (side * (1 - overlap))) + 1
            size.append(min(math.ceil((length + (count - 1) * overlap * side) / count), side) if snug else side)
            starts.append(np.linspace(0, length - size[-1], count).round().astype(int))
        return cls.starting_at(image_size, starts, size)

    @classmethod
    def starting_at(cls, image_size: tuple[int, int], starts: list[np.ndarray], size: Sequence[int]) -> "Tiling":
        """`starts` are those of the rows and of the columns. A tile ends with the image at the latest."""
        rows, columns = map(_spans, starts, size, image_size)
        both = np.stack(np.broadcast_arrays(columns[None], rows[:, None]), axis=-1).reshape(-1, 2, 4)
        return cls(image_size, both[:, 0], both[:, 1], (len(rows), len(columns)))

    @property
    def num_inputs(self) -> int:
        return len(self.tiles)

    def cut(self, image: Readable) -> Iterator[np.ndarray]:
        """A raster is read one row of tiles at a time."""
        for row in self.tiles.reshape(*self.shape, 4).tolist():
            strip = image[row[0][1] : row[0][3], :]
            yield from (strip[:, x0:x1] for x0, _, x1, _ in row)

    def shown_in(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.tiles[index, None], self.cores[index, None], np.zeros((1, 2), int)

    def unpack(self, index: int, found: Detections) -> Detections:
        return replace(found, images=np.full(len(found), index))

    def neighbours(self) -> np.ndarray:
        grid = np.arange(len(self.tiles)).reshape(self.shape)
        right, down = (grid[:, :-1], grid[:, 1:]), (grid[:-1], grid[1:])
        diagonals = (grid[:-1, :-1], grid[1:, 1:]), (grid[:-1, 1:], grid[1:, :-1])
        return np.concatenate([np.stack(pair, axis=-1).reshape(-1, 2) for pair in (right, down, *diagonals)])


def _spans(starts: np.ndarray, side: int, length: int) -> np.ndarray:
    """(tiles, 4) along one axis: each tile's start and end, then its core's."""
    seams = np.concatenate([[0], (starts[1:] + starts[:-1] + side) // 2, [length]])
    return np.stack([starts, np.minimum(starts + side, length), seams[:-1], seams[1:]], axis=1)
