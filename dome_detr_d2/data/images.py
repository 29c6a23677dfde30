"""The one image reader, for training and prediction."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import UserError
from ..files import PathLike, local_file
from .bands import AS_IT_IS, Rendering, measure_levels, to_8_bits

if TYPE_CHECKING:
    from .rasters import Raster

Pixels: TypeAlias = "np.ndarray | Raster"  # RGB (height, width, 3) in uint8. Slicing gives an array.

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
MOST_PIXELS = 300_000_000  # Of an image that is read whole.

_STARTS = {  # By GDAL's driver.
    "GTiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "JP2OpenJPEG": (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"),
}
_GEO_TAGS = {33550, 33922, 34264, 34735, 42113}
_ENDINGS = {".jpg": b"\xff\xd9", ".jpeg": b"\xff\xd9", ".png": b"IEND"}
_GEO_EXTRA = "needs rasterio (the extra geo)"
_pillows_limit = threading.RLock()


def open_image(path: PathLike, rendering: Rendering = AS_IT_IS) -> Pixels:
    """The upright image. Of a GeoTIFF, only the parts that are asked for get read."""
    if raster := _as_raster(path, rendering):
        return raster
    with open_header(path) as image:
        return _render(_values(image, path, rendering), rendering)


def read_image(path: PathLike, rendering: Rendering = AS_IT_IS) -> np.ndarray:
    return whole(open_image(path, rendering), path)


def whole(image: Pixels, name: object) -> np.ndarray:
    if not isinstance(image, np.ndarray):
        _check_size(image.shape[1], image.shape[0], name)
    return np.asarray(image[:, :])


def to_rgb(image: Image.Image, rendering: Rendering = AS_IT_IS) -> np.ndarray:
    return _render(_values(image, None, rendering), rendering)


def sample_deep_values(path: PathLike, rendering: Rendering) -> np.ndarray | None:
    """Some values of the chosen bands, if the image has more than 8 bits."""
    if raster := _as_raster(path, rendering):
        return raster.sample() if raster.is_deep else None
    with open_header(path) as image:
        return _thinned(_values(image, path, rendering)) if _is_deep(image) else None


def read_size(path: PathLike) -> tuple[int, int]:
    """The (height, width) that `open_image` gives, from the file's header."""
    if raster := _as_raster(path, AS_IT_IS):
        return raster.shape[:2]
    with open_header(path) as image:
        # Asking a PNG for EXIF data that its header lacks decodes it all, and a TIFF's size is upright already.
        turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


def check_whole(path: Path) -> None:
    """Finds a cut-off copy. Decoding every image would be slow, so only those without their format's ending are."""
    if ending := _ENDINGS.get(path.suffix.lower()):
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 16, 0))
            if ending not in file.read():
                open_image(path)


def gdal_driver(path: Path) -> str | None:
    """For a TIFF or a JPEG 2000 file, whatever its name. GDAL opens no other images."""
    with _explained(path), path.open("rb") as file:
        start = file.read(8)
    return next((driver for driver, starts in _STARTS.items() if start.startswith(starts)), None)


def _as_raster(path: PathLike, rendering: Rendering) -> "Raster | None":
    """If it is a TIFF that is georeferenced, or of which Pillow would lose something."""
    local = Path(local_file(path, "Image"))
    if gdal_driver(local) != "GTiff":
        return None
    georeferenced = any(local.with_suffix(end).exists() for end in (".tfw", f"{local.suffix}.aux.xml"))
    ordinary = False
    with suppress(UserError), open_header(path) as image:
        tags = image.getexif()
        georeferenced |= not _GEO_TAGS.isdisjoint(tags)
        all_bands = len(image.getbands()) == tags.get(ExifTags.Base.SamplesPerPixel, 1)
        ordinary = (all_bands or not rendering.bands) and not (_is_deep(image) and len(image.getbands()) > 1)
    if find_spec("rasterio") and (georeferenced or not ordinary):
        from .rasters import Raster

        return Raster(local, rendering)
    return None


def _is_deep(image: Image.Image) -> bool:
    """Pillow opens 16-bit colour as 8-bit, so only the way in which it means to decode a file tells."""
    tiles = getattr(image, "tile", None)
    bits = image.getexif().get(ExifTags.Base.BitsPerSample, 8) if image.format == "TIFF" else 8
    in_png = image.format == "PNG" and tiles and ";16" in tiles[0].args
    return bool(image.mode.startswith(("I", "F")) or (tiles and np.max(bits) > 8) or in_png)


def _values(image: Image.Image, path: PathLike | None, rendering: Rendering) -> np.ndarray:
    """The three chosen bands, upright and at their own depth."""
    deep, name = _is_deep(image), path or "The image"
    if deep and len(image.getbands()) > 1 and (source := path or getattr(image, "filename", None)):
        encoded = np.fromfile(local_file(source, "Image"), np.uint8)
        decoded = cv2.imdecode(encoded, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
        if decoded is None:
            raise UserError(f"Cannot read the image {name}: it is damaged, or it {_GEO_EXTRA}.")
        values = decoded[..., ::-1]
    else:
        with _without_pillows_limit(image.format == "TIFF"):  # It checks a TIFF again as it decodes.
            image.load()
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
        as_it_is = deep or image.mode == "RGB" or (rendering.bands and image.mode == "RGBA")
        values = np.atleast_3d(np.asarray(image if as_it_is else image.convert("RGB")))
    return rendering.take_bands(values, name)


def _render(values: np.ndarray, rendering: Rendering) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    return to_8_bits(values, rendering.levels or measure_levels([_thinned(values)]))


def _thinned(values: np.ndarray) -> np.ndarray:
    step = -(-max(values.shape) // 1024)
    return values[::step, ::step]


def _check_size(width: int, height: int, name: object) -> None:
    if width * height > MOST_PIXELS:
        raise UserError(
            f"{name} has {width * height / 1e6:.0f} megapixels, and at most {MOST_PIXELS / 1e6:.0f} are read whole. "
            f"A TIFF of any size can be read in tiles, which {_GEO_EXTRA}."
        )


@contextmanager
def open_header(path: PathLike) -> Iterator[Image.Image]:
    # Given a name instead of a file, Pillow maps some TIFFs into memory and loses their rotation.
    with _explained(path), Path(local_file(path, "Image")).open("rb") as file:
        with _without_pillows_limit():
            image = Image.open(file)
        with image:
            _check_size(*image.size, path)
            yield image


@contextmanager
def _without_pillows_limit(needed: bool = True) -> Iterator[None]:
    """Its limit is below ours, and is a global, which other code in the process relies on."""
    if not needed:
        yield
        return
    with _pillows_limit:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@contextmanager
def _explained(path: PathLike) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError as error:
        hint = f" A multi-band TIFF {_GEO_EXTRA}." if str(path).lower().endswith((".tif", ".tiff")) else ""
        raise UserError(f"Cannot read the image {path}: it is damaged, or in a format we do not read.{hint}") from error
    except UserError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UserError(f"Cannot read the image {path}: {error}") from error
