"""Opens files with GDAL, through rasterio.

Many of GDAL's drivers follow references to other files and hosts, and it opens an image's .ovr, .msk and .aux files
with any of them. So it gets one named driver, and sees no file but the one that it is given.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import MemoryFile

from ..errors import UserError

_CACHE_BYTES = 2**27  # GDAL's own default is a twentieth of the machine's memory.

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio")


@contextmanager
def gdal_session(path: Path, siblings: bool = False) -> Iterator[None]:
    """Every call into GDAL runs in this, since it looks for a file's siblings only once it needs them."""
    try:
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_DISABLE_READDIR_ON_OPEN="NO" if siblings else "EMPTY_DIR"):
            yield
    except (RasterioError, CPLE_BaseError) as error:
        raise UserError(f"Cannot read the image {path}: {error.__cause__ or error}") from error
    except UnicodeError as error:
        raise UserError(f"Cannot read the image {path}: GDAL takes only names in UTF-8.") from error


def open_dataset(path: Path, driver: str) -> Any:
    with gdal_session(path):
        return rasterio.open(path.absolute(), driver=driver)


@contextmanager
def open_auxiliary(path: Path, bands: int = 1) -> Iterator[Any]:
    """A dataset of one pixel, in memory, that has what the .aux.xml file `path` declares."""
    folder = uuid4().hex
    with gdal_session(path, siblings=True), MemoryFile(dirname=folder, filename="a.tif") as image:
        image.open(driver="GTiff", width=1, height=1, count=bands, dtype="float64").close()
        with (
            MemoryFile(path.read_bytes(), dirname=folder, filename="a.tif.aux.xml"),
            rasterio.open(image.name, driver="GTiff") as dataset,
        ):
            yield dataset
