"""Band selection, tiling and resizing. Checkpoints store these, so that prediction matches training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np
from PIL import Image

from ...errors import UserError
from ...io.bands import BandSelection

SMALLEST_TILE = 32

Sides = int | Sequence[int]  # A square's side, or (height, width).


def as_size(sides: Sides) -> tuple[int, int]:
    height, width = sides if isinstance(sides, Sequence) else (sides, sides)
    return height, width


@dataclass(frozen=True, kw_only=True)
class Preprocessing(BandSelection):
    """
    Attributes:
        size: that of the images that the model was trained on, or exported for.
        stretch: whether each tile is stretched to that size. If not, it keeps the image's own resolution.
        tile: an image that is larger than this is cut into tiles. 0 never cuts.
        overlap: the share of a tile that it has in common with the next, at least.
        region_tiles: the convolutions run once over regions of up to this many tiles across.
        resolution: that of the training images in metres a pixel, to which an image that states its own is resampled.
    """

    size: Sides
    stretch: bool
    tile: Sides
    overlap: float
    region_tiles: int = 1
    resolution: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tile != 0 and not all(isinstance(x, Integral) and x >= SMALLEST_TILE for x in as_size(self.tile)):
            raise UserError(
                f"The tile size must be a whole number from {SMALLEST_TILE}, or 0 for no tiles; got {self.tile}."
            )
        if min(as_size(self.size)) < SMALLEST_TILE:
            raise UserError(f"The crop or input size must be at least {SMALLEST_TILE} px; got {self.size}.")
        if not isinstance(self.region_tiles, Integral) or self.region_tiles < 1:
            raise UserError(f"region_tiles must be a whole number from 1; got {self.region_tiles}.")
        if self.resolution is not None and not (isinstance(self.resolution, Real) and 0 < self.resolution < np.inf):
            raise UserError(f"The resolution must be a number of metres above 0; got {self.resolution}.")
        if not 0 < self.overlap <= 0.5:
            raise UserError(f"The tiles' overlap must be above 0 and at most 0.5; got {self.overlap}.")

    @property
    def may_skip(self) -> bool:
        """Whether the density pass applies: it knows images at their own resolution, and chooses among tiles."""
        return bool(self.tile) and not self.stretch

    def for_input(self, size: tuple[int, int]) -> "Preprocessing":
        """A copy for a network with a fixed input `size`. Tiles are sized so that objects keep their scale."""
        scales = np.divide(as_size(self.tile), as_size(self.size)) if self.stretch else 1
        tile = np.multiply(size, scales).round().astype(int).tolist()
        return replace(self, size=list(size), tile=tile if any(tile) else 0, region_tiles=1)

    def __call__(self, tile: np.ndarray, size: Sides | None = None) -> tuple[np.ndarray, tuple[int, int]]:
        """The network's input for one tile, and the (height, width) in the image's pixels that it covers."""
        tile, (height, width) = np.asarray(tile), tile.shape[:2]
        rows, columns = as_size(size or self.size)
        if self.stretch and (height, width) != (rows, columns):
            # Pillow's bilinear filter is antialiased, as the released models expect.
            stretched = Image.fromarray(tile).resize((columns, rows), Image.Resampling.BILINEAR)
            return np.asarray(stretched), (height, width)
        # Training pads an image that is smaller than its crop in the same way.
        if height < rows or width < columns:
            tile = np.pad(tile, [(0, max(rows - height, 0)), (0, max(columns - width, 0)), (0, 0)])
        return tile, (tile.shape[0], tile.shape[1])


WHOLE_IMAGES = Preprocessing(size=SMALLEST_TILE, stretch=False, tile=0, overlap=0.25)
