"""From any bands and depth to the 8-bit RGB that the network sees."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import UserError

_CLIPPED_SHARE = 1e-4  # Clipped at each end of the range. The usual 2% would saturate tiny bright objects.
_GAP = 0.1  # A value is an outlier if it lies outside the scene's range by more than this share of the range.
FEW_VALUES = 16  # An image with at most this many distinct values is a drawing or a mask, and has no outliers.


@dataclass(frozen=True, kw_only=True)
class BandSelection:
    """
    Attributes:
        bands: the three bands, counted from 1, that become red, green and blue, or one for grey. None takes those that
            the file marks as such, or else its first three, or else its first.
        levels: the values that become 0 and 255 in an image of more than 8 bits. None takes each image's own.
    """

    bands: Sequence[int] | None = None
    levels: Sequence[float] | None = None

    def __post_init__(self) -> None:
        bands, levels = self.bands, self.levels
        if bands is not None:
            if not _is_sequence_of(bands, int, (1, 3)) or min(bands) < 1:
                raise UserError(f"The bands must be one or three numbers from 1, such as [3,2,1]; got {bands}.")
            object.__setattr__(self, "bands", list(bands))  # Plain data, for the checkpoint.
        if levels is not None:
            if not _is_sequence_of(levels, (int, float), (2,)) or not -np.inf < levels[0] < levels[1] < np.inf:
                raise UserError(f"The levels must be a low and a high value, such as [0,4095]; got {levels}.")
            object.__setattr__(self, "levels", list(map(float, levels)))

    def choose_bands(self, count: int, name: object, usual: Sequence[int] | None = None) -> list[int]:
        """Three of an image's `count` bands, counted from 1. `usual` lists those to take by default, in order."""
        usual = usual or range(1, count + 1)
        bands = list(self.bands or (usual[:3] if len(usual) >= 3 else usual[:1]))
        if max(bands) > count:
            raise UserError(f"{name} has {count} bands, but the model reads the bands {bands}. Choose others.")
        return bands * (3 // len(bands))

    def take_bands(self, values: np.ndarray, name: object) -> np.ndarray:
        bands = self.choose_bands(values.shape[2], name)
        return values[..., :3] if bands == [1, 2, 3] else values.take(np.subtract(bands, 1), axis=2)


AS_IT_IS = BandSelection()


def _is_sequence_of(values: object, kinds: type | tuple[type, ...], lengths: tuple[int, ...]) -> bool:
    return isinstance(values, Sequence) and len(values) in lengths and all(isinstance(x, kinds) for x in values)


def measure_levels(samples: Iterable[np.ndarray]) -> list[float]:
    """The low and high values for a percentile contrast stretch."""
    values = np.concatenate([sample.ravel() for sample in samples]).astype(float)
    values = _without_extremes(values[np.isfinite(values)])
    low, high = np.quantile(values, [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE]).tolist() if len(values) else (0.0, 0.0)
    return [low, high if high > low else low + 1]


def is_outlier(value: float, low: float, high: float) -> bool:
    return max(low - value, value - high) > _GAP * (high - low)


def _without_extremes(values: np.ndarray) -> np.ndarray:
    """Drops the lowest or the highest value if it is far from all others: it is a no-data fill, or saturation.

    Bright objects stay, however far they are above the ground, because they have many values.
    """
    distinct = np.unique(values)
    if len(distinct) > FEW_VALUES:
        lowest, low, high, highest = distinct[[0, 1, -2, -1]].tolist()
        for extreme in lowest, highest:
            if is_outlier(extreme, low, high):
                values = values[values != extreme]
    return values


def to_8_bits(values: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    if values.dtype == np.uint16 and values.size > 2**16:  # A lookup table avoids a floating-point copy.
        return to_8_bits(np.arange(2**16), levels)[values]
    scaled = (values.clip(levels[0], levels[1]) - levels[0]) * (255 / (levels[1] - levels[0]))
    return np.nan_to_num(scaled, copy=False).round().astype(np.uint8)


def hide(pixels: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
    """The RGB pixels, black and masked where there is no data."""
    if missing is None or not missing.any():
        return pixels
    return np.ma.MaskedArray(pixels * ~missing[..., None], np.broadcast_to(missing[..., None], pixels.shape))
