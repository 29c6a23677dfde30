"""GeoTIFFs and other TIFFs that Pillow cannot read, window by window. This needs rasterio."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.transform import AffineTransformer, GCPTransformer
from rasterio.warp import transform as reproject
from rasterio.windows import Window

from ..errors import UserError
from .bands import Rendering, measure_levels, to_8_bits

_CACHE_BYTES = 2**27  # GDAL's own default is a twentieth of the machine's memory.
_SAMPLE_SIDE = 1024

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio")


class Raster:
    """Stands in for an RGB array in uint8. `raster[y0:y1, x0:x1]` reads that part, with no-data black and masked."""

    def __init__(self, path: Path, rendering: Rendering) -> None:
        self.path = path.absolute()
        file = self._file
        self.shape = (file.height, file.width, 3)
        self.is_deep = file.dtypes[0] != "uint8"
        if file.dtypes[0].startswith("complex"):
            raise UserError(f"{path} holds complex numbers. Save their magnitude instead.")
        colours = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]
        marked = [file.colorinterp.index(x) + 1 for x in colours] if set(colours) <= set(file.colorinterp) else None
        self.bands = rendering.choose_bands(file.count, path, marked)
        self._levels = rendering.levels

    def __getitem__(self, part: tuple[slice, slice]) -> np.ndarray:
        (y0, y1, _), (x0, x1, _) = part[0].indices(self.shape[0]), part[1].indices(self.shape[1])
        return self._render(*self._read(window=Window(x0, y0, x1 - x0, y1 - y0)))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_file"}

    def overview(self, step: int) -> np.ndarray:
        """The whole raster at every `step`th pixel."""
        return np.asarray(self._render(*self._read_sparsely(step)))

    def sample(self) -> np.ndarray:
        """Some of the values of the chosen bands, from all over."""
        values, missing = self._read_sparsely(-(-max(self.shape) // _SAMPLE_SIDE))
        return values if missing is None else values[~missing]

    @property
    def is_georeferenced(self) -> bool:
        crs = self._file.gcps[1] if self._file.transform.is_identity else self._file.crs
        return bool(crs) and (crs.is_geographic or crs.is_projected)

    def to_wgs84(self, points: np.ndarray) -> np.ndarray:
        """(longitude, latitude) for points (N, 2) as (x, y), where (0, 0) is the first pixel's outer corner."""
        file = self._file
        (places, crs), controlled = file.gcps, file.transform.is_identity
        with self._gdal(), GCPTransformer(places) if controlled else AffineTransformer(file.transform) as transformer:
            xs, ys = transformer.xy(points[:, 1], points[:, 0], offset="ul")
            return np.transpose(reproject(crs if controlled else file.crs, "EPSG:4326", xs, ys))

    @cached_property
    def _file(self) -> Any:
        with self._gdal():
            return rasterio.open(self.path, driver="GTiff")  # Other drivers follow references to files and hosts.

    @contextmanager
    def _gdal(self) -> Iterator[None]:
        try:
            with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
                yield
        except (RasterioError, CPLE_BaseError) as error:
            raise UserError(f"Cannot read the image {self.path}: {error.__cause__ or error}") from error
        except UnicodeError as error:
            raise UserError(f"Cannot read the image {self.path}: GDAL takes only names in UTF-8.") from error

    def _read_sparsely(self, step: int) -> tuple[np.ndarray, np.ndarray | None]:
        return self._read(size=(-(-self.shape[0] // step), -(-self.shape[1] // step)))

    def _read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> tuple[np.ndarray, Any]:
        """The values (height, width, 3), and where there is no data, if there is any such place."""
        file = self._file
        values = np.empty((*(size or (window.height, window.width)), 3), file.dtypes[0])  # type: ignore[union-attr]
        with self._gdal():
            file.read(self.bands, window=window, out=values.transpose(2, 0, 1))
            if MaskFlags.per_dataset in file.mask_flag_enums[0]:
                missing = file.read_masks(1, window=window, out_shape=values.shape[:2]) == 0
            elif file.nodata is not None or values.dtype.kind == "f":
                red, green, blue = np.moveaxis((values == file.nodata) | (values != values), -1, 0)  # That finds NaN.
                missing = red & green & blue
            else:
                return values, None
        return values, missing if missing.any() else None

    def _render(self, values: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
        if self._file.colorinterp[0] == ColorInterp.palette:
            values = np.array(list(self._file.colormap(1).values()), np.uint8)[:, :3][values[..., 0]]
        elif self.is_deep:
            self._levels = self._levels or measure_levels([self.sample()])
            values = to_8_bits(values, self._levels)
        if missing is None:
            return values
        values *= ~missing[..., None]
        return np.ma.MaskedArray(values, np.broadcast_to(missing[..., None], values.shape))
