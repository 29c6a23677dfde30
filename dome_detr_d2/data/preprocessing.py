"""How a model wants to see an image. Checkpoints carry this, so that prediction matches training."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from PIL import Image

from ..errors import UserError
from .bands import Rendering

SMALLEST_TILE = 32


@dataclass(frozen=True, kw_only=True)
class Preprocessing(Rendering):
    """
    Attributes:
        size: the side of the square images that the model was trained on.
        stretch: whether each tile is stretched to that square. If not, it keeps the image's own resolution.
        tile: an image with a longer side than this is cut into tiles. 0 never cuts.
        overlap: the share of a tile that it has in common with the next, at least.
    """

    size: int
    stretch: bool
    tile: int
    overlap: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.tile, Integral) or (self.tile != 0 and self.tile < SMALLEST_TILE):
            raise UserError(
                f"The tile size must be a whole number from {SMALLEST_TILE}, or 0 for no tiles; got {self.tile}."
            )
        if self.size < SMALLEST_TILE:
            raise UserError(f"The crop or input size must be at least {SMALLEST_TILE} px; got {self.size}.")
        if not 0 < self.overlap <= 0.5:
            raise UserError(f"The tiles' overlap must be above 0 and at most 0.5; got {self.overlap}.")

    def __call__(self, tile: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
        """The network's input for one tile, and the (height, width) in the image's pixels that it covers."""
        tile, (height, width) = np.asarray(tile), tile.shape[:2]
        if self.stretch:
            # Pillow's bilinear filter is antialiased, as the released models expect.
            stretched = Image.fromarray(tile).resize((self.size, self.size), Image.Resampling.BILINEAR)
            return np.asarray(stretched), (height, width)
        # Training pads an image that is smaller than its crop in the same way.
        if min(height, width) < self.size:
            tile = np.pad(tile, [(0, max(self.size - height, 0)), (0, max(self.size - width, 0)), (0, 0)])
        return tile, (tile.shape[0], tile.shape[1])
