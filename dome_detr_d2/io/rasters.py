"""GeoTIFFs, other TIFFs that Pillow cannot read, and JPEG 2000, window by window. This needs rasterio."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from ..errors import UserError
from .bands import BandSelection, hide, measure_levels, to_8_bits
from .gdal import gdal_session, open_auxiliary, open_dataset
from .sampling import is_mask, patch_spans, scene_values
from .sidecars import find_sidecar

_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_UNMARKED = (ColorInterp.undefined, ColorInterp.gray)
_Size = tuple[int, int]


class _Overview:
    def __init__(self, shape: tuple[int, ...], step: int) -> None:
        self.step = step
        counts = [-(-length // step) for length in shape[:2]]
        self.rows, self.columns = ((2 * np.arange(n) + 1) * x // (2 * n) for n, x in zip(counts, shape, strict=False))
        self.pixels, self.has_row = np.zeros((*counts, 3), np.uint8), np.zeros(counts[0], bool)

    def add(self, strip: np.ndarray, top: int) -> None:
        shown = (top <= self.rows) & (self.rows < top + len(strip))
        self.pixels[shown] = strip[self.rows[shown] - top].take(self.columns, axis=1)
        self.has_row |= shown


class Raster:
    """Stands in for an RGB array in uint8. `raster[y0:y1, x0:x1]` reads that part, with no-data black and masked."""

    def __init__(self, path: Path, selection: BandSelection) -> None:
        self.path = path.absolute()
        self._selection = selection
        self._kept: _Overview | None = None
        with gdal_session(self.path):
            file = self._file
            self.shape = (file.height, file.width, 3)
            self.is_deep = file.dtypes[0] != "uint8"
            self._marks, self._nodata = list(file.colorinterp), file.nodata
        if file.dtypes[0].startswith("complex"):
            raise UserError(f"{path} holds complex numbers. Save their magnitude instead.")
        selection.choose_bands(file.count, path)  # Refuses bands that it lacks.
        if auxiliary := find_sidecar(self.path, ".aux.xml"):
            with open_auxiliary(auxiliary, file.count) as declared:
                self._nodata = self._nodata if declared.nodata is None else declared.nodata
                pairs = zip(self._marks, declared.colorinterp, strict=True)
                self._marks = [own if other in _UNMARKED else other for own, other in pairs]

    def __getitem__(self, part: tuple[slice, slice]) -> np.ndarray:
        (y0, y1, _), (x0, x1, _) = part[0].indices(self.shape[0]), part[1].indices(self.shape[1])
        across, down = self._file.width / self.shape[1], self._file.height / self.shape[0]
        window = Window(x0 * across, y0 * down, (x1 - x0) * across, (y1 - y0) * down)
        pixels = self._render(partial(_read, window=window, size=(y1 - y0, x1 - x0)))
        if self._kept and x1 - x0 == self.shape[1]:
            self._kept.add(np.asarray(pixels), y0)
        return pixels

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_file", "_mask_file")}

    def reduced(self, factor: float) -> "Raster":
        """The smallest of the file's own overviews that is at most `factor` times smaller, or else this raster."""
        with gdal_session(self.path):
            step = max((x for x in self._file.overviews(1) if x <= factor), default=1)
        if step == 1:
            return self
        reduced = object.__new__(Raster)  # A copy would open the file anew.
        shape = (-(-self.shape[0] // step), -(-self.shape[1] // step), 3)
        vars(reduced).update(vars(self), shape=shape, _kept=None)
        return reduced

    def keep_overview(self, step: int) -> None:
        """Makes the next `overview` from the strips that are read until then, so that the file is decoded once."""
        self._kept = _Overview(self.shape, step)

    def overview(self, step: int) -> np.ndarray:
        """The whole raster at every `step`th pixel."""
        kept, self._kept = self._kept, None
        if kept and kept.step == step and kept.has_row.all():
            return kept.pixels
        size = (-(-self.shape[0] // step), -(-self.shape[1] // step))
        return np.asarray(self._render(partial(_read, window=None, size=size)))

    def sample(self) -> np.ndarray:
        """Some of the scene's values (N, 3) in the chosen bands, from all over."""
        values, missing = self._values(_read_patchwork)
        if self._nodata is not None:  # Also leave out pixels at which only some bands have no data.
            missing |= (values == self._nodata).any(2)
        return scene_values(values, missing)

    @cached_property
    def _file(self) -> Any:
        return open_dataset(self.path)

    @cached_property
    def _mask_file(self) -> Any:
        path = find_sidecar(self.path, ".msk", by_stem=False)
        return path and open_dataset(path)

    @cached_property
    def _alpha(self) -> int | None:
        """The band that is marked as alpha, if it is a mask and the model does not read it."""
        for band, mark in enumerate(self._marks, start=1):
            if mark == ColorInterp.alpha and band not in (self._selection.bands or ()):
                return band if is_mask(_read_patchwork(self._file, [1, band])) else None
        return None

    @cached_property
    def _bands(self) -> list[int]:
        if set(_COLOURS) <= set(self._marks):
            usual = [self._marks.index(colour) + 1 for colour in _COLOURS]
        else:
            usual = [band for band in self._file.indexes if band != self._alpha]
        return self._selection.choose_bands(self._file.count, self.path, usual)

    @cached_property
    def _levels(self) -> Sequence[float]:
        return self._selection.levels or measure_levels([self.sample()])

    def _values(self, read: Callable[..., np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The values (height, width, 3) that `read` picks, and where there is no data."""
        with gdal_session(self.path):
            values = read(self._file, self._bands)
            missing = np.zeros(values.shape[:2], bool)
            if self._nodata is not None or values.dtype.kind == "f":
                red, green, blue = np.moveaxis((values == self._nodata) | (values != values), -1, 0)  # That finds NaN.
                missing = red & green & blue
            if self._alpha:
                missing |= read(self._file, [self._alpha])[..., 0] == 0
            if self._mask_file:
                missing |= read(self._mask_file, [1])[..., 0] == 0
            if self._file.mask_flag_enums[0] == [MaskFlags.per_dataset]:
                missing |= read(self._file, [1], masks=True)[..., 0] == 0
        return values, missing

    def _render(self, read: Callable[..., np.ndarray]) -> np.ndarray:
        values, missing = self._values(read)
        if self._marks[0] == ColorInterp.palette:
            values = np.array(list(self._file.colormap(1).values()), np.uint8)[:, :3][values[..., 0]]
        elif self.is_deep:
            values = to_8_bits(values, self._levels)
        return hide(values, missing)


def _read(file: Any, bands: list[int], window: Window | None, size: _Size, masks: bool = False) -> np.ndarray:
    values = np.empty((*size, len(bands)), np.uint8 if masks else file.dtypes[0])
    (file.read_masks if masks else file.read)(bands, window=window, out=values.transpose(2, 0, 1))
    return values


def _read_patchwork(file: Any, bands: list[int], masks: bool = False) -> np.ndarray:
    """Reads the patches that `patchwork` samples. Overviews would be quicker, but their averages dim tiny objects."""

    def patch(rows: slice, columns: slice) -> np.ndarray:
        window = Window.from_slices(rows, columns)
        return _read(file, bands, window, (window.height, window.width), masks)

    return np.vstack([np.hstack([patch(y, x) for x in patch_spans(file.width)]) for y in patch_spans(file.height)])
