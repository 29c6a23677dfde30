"""Regions of many tiles, over which the convolutions run once. Only the queries are then chosen tile by tile."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from ...io.zooming import Readable
from ...structures.detections import Detections
from ..structures import STRIDES, Pyramid, Size, Windows
from .grid import GroupedLayout, Tiling

_LATTICE = STRIDES[-1]  # Tiles start where every level has a token's edge.
SMALLEST_SIDE = 2 * _LATTICE  # Of a tile: one step to the next, and one to overlap it.


@dataclass
class Regions(GroupedLayout):
    """Each input is one region."""

    @classmethod
    def of(cls, image_size: Size, size: Size, overlap: float, tiles_across: int) -> "Regions":
        """Tiles of `size`, in regions of at most `tiles_across` in each direction."""
        sides = np.array(size)
        steps = np.maximum(-((sides - image_size) // _LATTICE), 0)  # How far the last tile lies from the first.
        strides = np.maximum((sides - np.maximum(overlap * sides, _LATTICE)) / _LATTICE, 1).round()
        starts = [
            _LATTICE * np.linspace(0, last, int(np.ceil(last / stride)) + 1).round().astype(int)
            for last, stride in zip(steps, strides, strict=True)
        ]
        grid = Tiling.starting_at(image_size, starts, size)
        rows, columns = (np.arange(count) * -(-count // tiles_across) // count for count in grid.shape)
        region = (rows[:, None] * (columns[-1] + 1) + columns).ravel()
        order = np.argsort(region, kind="stable")
        tiles, first = grid.tiles[order], np.cumsum([0, *np.bincount(region)])
        return cls(image_size, tiles, grid.cores[order], size, tiles[:, :2] - tiles[first[region[order]], :2], first)

    def cut(self, image: Readable) -> Iterator[np.ndarray]:
        """A raster is read one row of regions at a time."""
        corners = np.hstack([self.tiles[self.starts[:-1], :2], self.tiles[self.starts[1:] - 1, :2] + self.size[::-1]])
        for (y0, y1), row in groupby(corners.tolist(), key=lambda region: (region[1], region[3])):
            strip = image[y0:y1, :]
            for x0, _, x1, _ in row:
                yield strip[:, x0:x1]

    def input_size(self, index: int) -> Size:
        x, y = self.origins[self.starts[index + 1] - 1].tolist()
        return y + self.size[0], x + self.size[1]

    def unpack(self, index: int, found: Detections) -> Detections:
        """Its `images` count the region's tiles."""
        return replace(found, images=self.starts[index] + found.images)


def cut_pyramid(pyramid: Pyramid, places: Tensor, size: Size) -> Pyramid:
    """The pyramids of tiles of `size`. `places` (tiles, 3) holds each one's index in the batch, and its x and y."""
    region, x, y = places.T[..., None]

    def cut(maps: Tensor, stride: int) -> Tensor:
        """From (B, height, width, ...). Whole rows are copied far faster than single values."""
        rows, columns = (
            (start // stride + torch.arange(-(-side // stride), device=maps.device)).clamp(max=length - 1)
            for start, side, length in zip((y, x), size, maps.shape[1:3], strict=True)
        )
        index = (region * maps.shape[1] + rows)[..., None] * maps.shape[2] + columns[:, None]
        return maps.flatten(0, 2).index_select(0, index.flatten()).unflatten(0, index.shape)

    levels = [
        cut(level.permute(0, 2, 3, 1), stride).permute(0, 3, 1, 2)
        for level, stride in zip(pyramid.levels, STRIDES, strict=True)
    ]
    density, windows = pyramid.density, pyramid.windows
    if density is not None:
        density = cut(density, 1)
    if windows is not None:
        # A tile may start inside a window, so windows are first split into parts that the lattice does not cut.
        parts = windows.pixels // (side := math.gcd(windows.pixels, _LATTICE))
        split = (x.repeat_interleave(parts, 1).repeat_interleave(parts, 2) for x in (windows.density, windows.active))
        windows = Windows(cut(next(split), side), cut(next(split), side), windows.tokens // parts)
    return replace(pyramid, levels=levels, image_size=size, density=density, windows=windows)
