"""EXIF's eight orientations: between an image as it is stored and as it is shown."""

import re
from typing import Any

import numpy as np

_IN_XMP = re.compile(rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([1-8])""")
_MIRRORED_X, _MIRRORED_Y, _TRANSPOSED = (2, 3, 6, 7), (3, 4, 7, 8), (5, 6, 7, 8)  # Transposing comes first.


def choose_orientation(in_exif: Any, xmp: Any) -> int:
    """The orientation in the EXIF tag, or else in the XMP packet, or else 1."""
    if in_exif is None and isinstance(xmp, bytes) and (match := _IN_XMP.search(xmp)):
        return int(match[1])
    return int(in_exif) if in_exif in range(1, 9) else 1


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    if orientation == 1:
        return values
    values = values.swapaxes(0, 1) if orientation in _TRANSPOSED else values
    return values[:: -1 if orientation in _MIRRORED_Y else 1, :: -1 if orientation in _MIRRORED_X else 1].copy()


def upright_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    return (width, height) if orientation in _TRANSPOSED else (height, width)


def to_stored(points: np.ndarray, size: tuple[int, int], orientation: int) -> np.ndarray:
    """Maps points (N, 2) as (x, y) from the upright image of `size` (height, width) to the stored one."""
    points = _mirrored(points, size, orientation)
    return points[:, ::-1] if orientation in _TRANSPOSED else points


def to_upright(points: np.ndarray, size: tuple[int, int], orientation: int) -> np.ndarray:
    """The inverse of `to_stored`."""
    return _mirrored(points[:, ::-1] if orientation in _TRANSPOSED else points, size, orientation)


def _mirrored(points: np.ndarray, size: tuple[int, int], orientation: int) -> np.ndarray:
    return np.where([orientation in _MIRRORED_X, orientation in _MIRRORED_Y], np.subtract(size[::-1], points), points)
