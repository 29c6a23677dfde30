"""The one image reader, for training and prediction."""

import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from PIL import ExifTags, Image

from ..errors import UserError
from .bands import AS_IT_IS, Rendering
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
UNREAD_IMAGE_SUFFIXES = (  # Whoever searches a folder names these, so that none is passed over in silence.
    *(".gif", ".apng", ".avif", ".heic", ".heif", ".hif", ".jxl", ".jxr", ".tga", ".pcx", ".qoi", ".psd", ".psb"),
    *(".exr", ".pfm", ".dng", ".raw", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".raf", ".rw2", ".pef", ".srw", ".iiq"),
    *(".vrt", ".ecw", ".sid", ".img", ".ntf", ".nitf", ".bil", ".bip", ".bsq", ".pix", ".mbtiles", ".nc", ".hdf"),
    *(".fits", ".fit", ".fts", ".dcm", ".svs", ".ndpi", ".czi", ".nd2"),
)

_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}


def open_image(path: PathLike, rendering: Rendering = AS_IT_IS) -> Pixels:
    """The upright image. Of a GeoTIFF, only the parts that are asked for get read."""
    if raster := _as_raster(path, rendering):
        if (orientation := read_layout(path)[1]) == 1:
            return raster
        check_size(raster.shape[1], raster.shape[0], path)
        return upright(raster[:, :], orientation)
    with open_header(path) as image:
        return decode(image, rendering, path).render(rendering)


def read_image(path: PathLike, rendering: Rendering = AS_IT_IS) -> np.ndarray:
    return whole(open_image(path, rendering), path)


def whole(image: Pixels, name: object) -> np.ndarray:
    if not isinstance(image, np.ndarray):
        check_size(image.shape[1], image.shape[0], name)
    return np.asarray(image[:, :])


def to_rgb(image: Image.Image, rendering: Rendering = AS_IT_IS) -> np.ndarray:
    return decode(image, rendering, getattr(image, "filename", None)).render(rendering)


def sample_deep_values(path: PathLike, rendering: Rendering) -> np.ndarray | None:
    """Some of the scene's values (N, 3) in the chosen bands, if the image has more than 8 bits."""
    if raster := _as_raster(path, rendering):
        return raster.sample() if raster.is_deep else None
    with open_header(path) as image:
        return decode(image, rendering, path).sample() if is_deep(image) else None


def read_size(path: PathLike) -> tuple[int, int]:
    """The (height, width) that `open_image` gives, from the file's header."""
    return read_layout(path)[0]


def read_layout(path: PathLike) -> tuple[tuple[int, int], int]:
    """That size, and the EXIF orientation by which the stored pixels are turned."""
    local = local_image(path)
    page = read_page(local)
    if raster := _as_raster(local, AS_IT_IS):
        # A GIS shows a georeferenced TIFF as it is stored.
        size, orientation = raster.shape[:2], page.orientation if page and not _is_placed(local, page) else 1
    else:
        with open_header(local) as image:
            size, orientation = page.size if page else image.size[::-1], orientation_of(image)
    return upright_size(*size, orientation), orientation


def check_whole(path: Path) -> None:
    """Finds a cut-off copy. Decoding every image would be slow, so only those without their format's ending are."""
    if ending := _ENDINGS.get(read_format(path) or ""):
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 16, 0))
            if ending not in file.read():
                open_image(path)


def _as_raster(path: PathLike, rendering: Rendering) -> "Raster | None":
    """If it is a JPEG 2000 file, or a TIFF that is georeferenced or of which Pillow would lose something."""
    local = local_image(path)
    if read_format(local) not in GDAL_DRIVERS or not find_spec("rasterio"):
        return None
    if (page := read_page(local)) and not _is_placed(local, page):
        with suppress(UserError), open_header(local) as image:
            all_bands = len(image.getbands()) == page.tags.get(ExifTags.Base.SamplesPerPixel, 1)
            if (all_bands or (image.mode == "RGB" and not rendering.bands)) and not is_deep_colour(image):
                return None
    from .rasters import Raster

    return Raster(local, rendering)


def _is_placed(path: Path, page: Page) -> bool:
    return page.has_geo_tags or bool(find_world_file(path) or find_sidecar(path, ".aux.xml"))
