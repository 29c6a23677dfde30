"""The one image reader, for training and prediction."""

import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from PIL import ExifTags, Image

from ..errors import UserError
from .bands import AS_IT_IS, BandSelection
from .decoding import decode, is_deep, is_deep_colour
from .files import PathLike
from .headers import GDAL_DRIVERS, check_size, local_image, open_header, orientation_of, read_format, read_page
from .orientation import upright, upright_size
from .sidecars import find_sidecar, find_world_file
from .tiff import Page

if TYPE_CHECKING:
    from .rasters import Raster

# RGB (height, width, 3) in uint8, black and masked where there is no data. Slicing gives an array.
Pixels: TypeAlias = "np.ndarray | Raster"

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".btf", ".gtiff", ".bmp", ".dib", ".webp"),
    *(".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".pbm", ".pgm", ".ppm", ".pnm"),
)
UNREAD_IMAGE_SUFFIXES = (  # Image formats that we cannot read. A search of a folder reports them as skipped.
    *(".gif", ".apng", ".avif", ".heic", ".heif", ".hif", ".jxl", ".jxr", ".tga", ".pcx", ".qoi", ".psd", ".psb"),
    *(".exr", ".pfm", ".dng", ".raw", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".raf", ".rw2", ".pef", ".srw", ".iiq"),
    *(".vrt", ".ecw", ".sid", ".img", ".ntf", ".nitf", ".bil", ".bip", ".bsq", ".pix", ".mbtiles", ".nc", ".hdf"),
    *(".fits", ".fit", ".fts", ".dcm", ".svs", ".ndpi", ".czi", ".nd2"),
)

_END_MARKERS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}


def open_image(path: PathLike, selection: BandSelection = AS_IT_IS) -> Pixels:
    """The upright image. Of a GeoTIFF, only the parts that are asked for get read."""
    if raster := _as_raster(path, selection):
        if (orientation := read_layout(path)[1]) == 1:
            return raster
        check_size(raster.shape[1], raster.shape[0], path)
        return upright(raster[:, :], orientation)
    with open_header(path) as image:
        return decode(image, selection, path).render(selection)


def read_image(path: PathLike, selection: BandSelection = AS_IT_IS) -> np.ndarray:
    return whole(open_image(path, selection), path)


def whole(image: Pixels, name: object) -> np.ndarray:
    if not isinstance(image, np.ndarray):
        check_size(image.shape[1], image.shape[0], name)
    return np.asarray(image[:, :])


def to_rgb(image: Image.Image, selection: BandSelection = AS_IT_IS) -> np.ndarray:
    return decode(image, selection, getattr(image, "filename", None)).render(selection)


def sample_deep_values(path: PathLike, selection: BandSelection) -> np.ndarray | None:
    """Some of the scene's values (N, 3) in the chosen bands, if the image has more than 8 bits."""
    if raster := _as_raster(path, selection):
        return raster.sample() if raster.is_deep else None
    with open_header(path) as image:
        return decode(image, selection, path).sample() if is_deep(image) else None


def read_size(path: PathLike) -> tuple[int, int]:
    """The (height, width) that `open_image` gives, from the file's header."""
    return read_layout(path)[0]


def read_layout(path: PathLike) -> tuple[tuple[int, int], int]:
    """The upright (height, width), and the EXIF orientation of the stored pixels."""
    local = local_image(path)
    page = read_page(local)
    if raster := _as_raster(local, AS_IT_IS):
        # A GIS shows a georeferenced TIFF as it is stored.
        size, orientation = raster.shape[:2], page.orientation if page and not _is_georeferenced(local, page) else 1
    else:
        with open_header(local) as image:
            size, orientation = page.size if page else image.size[::-1], orientation_of(image)
    return upright_size(*size, orientation), orientation


def check_whole(path: Path) -> None:
    """Raises for a truncated JPEG or PNG. To save time, it decodes only files that lack their end marker."""
    if ending := _END_MARKERS.get(read_format(path) or ""):
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 16, 0))
            if ending not in file.read():
                open_image(path)


def _as_raster(path: PathLike, selection: BandSelection) -> "Raster | None":
    """A `Raster` for JPEG 2000, and for a TIFF that is georeferenced or whose bands or depth Pillow would lose."""
    local = local_image(path)
    if read_format(local) not in GDAL_DRIVERS or not find_spec("rasterio"):
        return None
    if (page := read_page(local)) and not _is_georeferenced(local, page):
        with suppress(UserError), open_header(local) as image:
            all_bands = len(image.getbands()) == page.tags.get(ExifTags.Base.SamplesPerPixel, 1)
            if (all_bands or (image.mode == "RGB" and not selection.bands)) and not is_deep_colour(image):
                return None
    from .rasters import Raster

    return Raster(local, selection)


def _is_georeferenced(path: Path, page: Page) -> bool:
    return page.has_geo_tags or bool(find_world_file(path) or find_sidecar(path, ".aux.xml"))
