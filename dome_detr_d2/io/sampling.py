"""Samples an image's pixels, to find its range of values and whether its alpha band is a mask."""

import numpy as np
from scipy import ndimage

from .bands import FEW_VALUES, is_outlier, measure_levels

_PATCH, _PATCHES = 16, 64  # A sample has up to 64 x 64 patches of 16 x 16 px.
_MOST_FILLS = 3
_RIM = 2  # Pixels around a fill, into which resampling may have blended it.


def patch_spans(length: int) -> list[slice]:
    """The rows or columns to sample. Patches keep a pixel's neighbours, which tell a hot pixel from an object."""
    if length <= _PATCH * _PATCHES:
        return [slice(0, length)]
    return [slice(start, start + _PATCH) for start in np.linspace(0, length - _PATCH, _PATCHES).astype(int).tolist()]


def patchwork(values: np.ndarray) -> np.ndarray:
    """The sampled patches of an array, side by side."""
    return values[np.ix_(*(np.r_[*patch_spans(length)] for length in values.shape[:2]))]


def is_mask(sample: np.ndarray) -> bool:
    """For a patchwork of the first band and of one that is marked as alpha: whether that one is really a mask.

    GDAL marks the fourth of four 8-bit bands as alpha unless told otherwise, and it is often near infrared. A mask is
    opaque nearly wherever it is not clear. It may have a wide soft edge or a lower maximum, if the pixels
    that it hides all have one value.
    """
    first, alpha = sample.reshape(-1, 2).T
    shown, hidden = alpha[alpha > 0], first[alpha == 0]
    if not len(shown):
        return bool((hidden == first[0]).all())
    opaque = np.mean(shown >= 0.98 * shown.max())
    if opaque >= 0.75 and (shown.max() >= 250 or alpha.dtype.kind == "f"):
        return True
    return bool(opaque >= 0.25 and len(np.unique(hidden)) == 1)


def scene_values(sample: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
    """The pixels (N, 3) of a patchwork that have data, and are neither an undeclared fill nor hot or dead."""
    valid = np.isfinite(sample).all(2) if missing is None else np.isfinite(sample).all(2) & ~missing
    if not valid.any() or sample[valid].min() == sample[valid].max():
        return sample[:0, 0]  # A tile from the empty corner of a mosaic.
    valid &= ~_filled(sample, valid)
    return sample[valid & ~_spikes(sample, valid)]


def _filled(sample: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The mask of undeclared no-data fills, and their rims: values that cover whole patches and are outliers."""
    rows, columns = (length // _PATCH for length in valid.shape)
    known = np.where(valid[..., None], sample, np.nan)[: rows * _PATCH, : columns * _PATCH]
    patches = known.reshape(rows, _PATCH, columns, _PATCH, 3)
    lowest = patches.min(1).min(2)
    flat, counts = np.unique(lowest[lowest == patches.max(1).max(2)], return_counts=True)
    areas = {
        float(value): ndimage.maximum_filter((sample == value).any(2), 2 * _RIM + 1)
        for value in flat[np.argsort(-counts)[:_MOST_FILLS]]
    }
    filled = np.zeros_like(valid)
    if areas and len(np.unique(rest := sample[valid & ~np.any(list(areas.values()), 0)])) > FEW_VALUES:
        levels = measure_levels([rest])
        for value, area in areas.items():
            filled |= area & is_outlier(value, *levels)
    return filled


def _spikes(sample: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The mask of hot and dead pixels: those outside the range of the 2 x 2 blocks by more than its width."""
    blocks = [np.s_[:-1, :-1], np.s_[:-1, 1:], np.s_[1:, :-1], np.s_[1:, 1:]]
    whole = np.all([valid[part] for part in blocks], 0)
    corners = np.stack([sample[part][whole] for part in blocks])
    low, high = (float(corners.max(0).min()), float(corners.min(0).max())) if whole.any() else (0, 0)
    if high <= low:
        return np.zeros_like(valid)
    return ((sample < np.float64(low - (high - low))) | (sample > np.float64(high + (high - low)))).any(2)
