"""An image at another scale, resampled only where it is read."""

import math
from functools import cached_property
from typing import TypeAlias

import numpy as np
from PIL import Image

from .bands import hide
from .files import PathLike
from .georeference import ground_resolution
from .images import Pixels

Readable: TypeAlias = "Pixels | Zoomed"

_FILTER, _FILTER_RADIUS = Image.Resampling.BICUBIC, 2  # Pillow's is antialiased, and takes a box of any fractions.
_PIXELS_AT_ONCE = 2**24  # Of the source, so that a strip of a much smaller image needs no more memory than it holds.
_SAME_RESOLUTION = 0.03
MOST_ZOOM = 4.0  # Unless the user asks for more.


def zoom_to(wanted: float | None, resolution: np.ndarray | None) -> np.ndarray:
    """The zoom (across, down) from pixels of `resolution` metres to those `wanted`. It is 1 if either is unknown."""
    if wanted is None or resolution is None or np.allclose(resolution, wanted, rtol=_SAME_RESOLUTION, atol=0):
        return np.ones(2)
    return np.minimum(resolution / wanted, MOST_ZOOM)


def zoom_of_file(wanted: float | None, path: PathLike) -> np.ndarray:
    """`zoom_to` for the resolution that a file states, which is read only if one is `wanted`."""
    return zoom_to(wanted, ground_resolution(path) if wanted else None)


class Zoomed:
    """Stands in for `source` enlarged by `zoom`, which may be (across, down). Slicing gives an array.

    Attributes:
        zoom: (across, down), after rounding to whole pixels.
    """

    def __init__(self, source: Readable, zoom: float | np.ndarray) -> None:
        extent = np.array(source.shape[1::-1])
        width, height = np.maximum((extent * zoom).round(), 1).astype(int).tolist()
        self.source: Readable = source
        self.shape: tuple[int, ...] = (height, width, 3)
        self.zoom: np.ndarray = (width, height) / extent

    def __getitem__(self, part: tuple[slice, slice]) -> np.ndarray:
        if self.shape == self.source.shape:
            return self.source[part]
        (y0, y1, _), (x0, x1, _) = part[0].indices(self.shape[0]), part[1].indices(self.shape[1])
        rows = max(int(_PIXELS_AT_ONCE * self.zoom.prod() / (x1 - x0)), 1)
        strips = [self._resample(np.array([[x0, y], [x1, min(y + rows, y1)]])) for y in range(y0, y1, rows)]
        return (np.ma if any(map(np.ma.isMaskedArray, strips)) else np).concatenate(strips)

    @cached_property
    def _nearest(self) -> Readable:
        """The source, or the overview in its file that spares the most reading."""
        return self.source.reduced(1.01 / self.zoom.max()) if hasattr(self.source, "reduced") else self.source

    def _resample(self, corners: np.ndarray) -> np.ndarray:
        source = self._nearest
        extent = np.array(source.shape[1::-1])
        box = corners * extent / self.shape[1::-1]
        margin = math.ceil(_FILTER_RADIUS * max(*extent / self.shape[1::-1], 1))
        x0, y0 = low = np.maximum(box[0].astype(int) - margin, 0)
        x1, y1 = np.minimum(box[1].astype(int) + 1 + margin, extent)
        pixels, size, own = source[y0:y1, x0:x1], (corners[1] - corners[0]).tolist(), (box - low).ravel().tolist()
        resized = np.asarray(Image.fromarray(np.asarray(pixels)).resize(size, _FILTER, own))
        if not np.ma.isMaskedArray(pixels):
            return resized
        missing = Image.fromarray(np.ma.getmaskarray(pixels)[..., 0]).resize(size, Image.Resampling.NEAREST, own)
        return hide(resized, np.asarray(missing))
