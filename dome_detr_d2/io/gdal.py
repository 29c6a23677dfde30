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
from xml.etree import ElementTree

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import MemoryFile

from ..errors import UnreadableImage, UserError
from .files import read_text
from .headers import GDAL_DRIVERS, read_format, read_page

_CACHE_BYTES = 2**27  # GDAL's own default is a twentieth of the machine's memory.

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio")


@contextmanager
def gdal_session(path: Path, siblings: bool = False) -> Iterator[None]:
    """Wrap every GDAL call in this, not only the opening: GDAL looks for sidecar files lazily."""
    try:
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_DISABLE_READDIR_ON_OPEN="NO" if siblings else "EMPTY_DIR"):
            yield
    except (RasterioError, CPLE_BaseError) as error:
        raise UnreadableImage(f"Cannot read the image {path}: {error.__cause__ or error}") from error
    except UnicodeError as error:
        raise UnreadableImage(f"Cannot read the image {path}: GDAL takes only names in UTF-8.") from error


def open_dataset(path: Path) -> Any:
    """A JPEG 2000 file, or the page of a TIFF that holds its image."""
    page = read_page(path)
    name = f"GTIFF_DIR:{page.index + 1}:{path.absolute()}" if page and page.index else path.absolute()
    with gdal_session(path):
        dataset = rasterio.open(name, driver=GDAL_DRIVERS.get(read_format(path) or "", "GTiff"))
        if other := dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
            raise UserError(f"{path} refers to {other} for its overviews, and we follow no references. Save it anew.")
    return dataset


@contextmanager
def open_auxiliary(path: Path, bands: int = 1) -> Iterator[Any]:
    """A dataset of one pixel, in memory, with the metadata of the .aux.xml file `path`."""
    try:
        ElementTree.fromstring(contents := read_text(path).strip())  # GDAL passes over a damaged one in silence.
    except ElementTree.ParseError as error:
        raise UserError(f"{path} is not valid XML: {error}.") from error
    folder = uuid4().hex
    with gdal_session(path, siblings=True), MemoryFile(dirname=folder, filename="a.tif") as image:
        image.open(driver="GTiff", width=1, height=1, count=bands, dtype="float64").close()
        with (
            MemoryFile(contents.encode(), dirname=folder, filename="a.tif.aux.xml"),
            rasterio.open(image.name, driver="GTiff") as dataset,
        ):
            yield dataset
