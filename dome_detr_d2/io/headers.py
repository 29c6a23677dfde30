"""What an image file's header says, without decoding its pixels."""

import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from PIL import ExifTags, Image

from ..errors import UnreadableImage, UserError
from .files import PathLike, local_file
from .orientation import choose_orientation
from .tiff import Page, main_page

MOST_PIXELS = 300_000_000  # The limit for an image that is read whole.
GEO_EXTRA = "needs rasterio (the extra geo)"
GDAL_DRIVERS = {"TIFF": "GTiff", "JPEG2000": "JP2OpenJPEG"}  # GDAL opens no other formats for us.

_STARTS = {
    "JPEG": (b"\xff\xd8\xff",),
    "PNG": (b"\x89PNG",),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "JPEG2000": (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"),
}
_PNG_METADATA = (b"eXIf", b"iTXtXML:com.adobe.xmp", b"tEXtRaw profile type exif", b"zTXtRaw profile type exif")
_pillows_limit = threading.RLock()


def local_image(path: PathLike) -> Path:
    try:
        return Path(local_file(path, "Image"))
    except UserError as error:
        raise UnreadableImage(str(error)) from error


def read_format(path: Path) -> str | None:
    """Pillow's name for one of the commonest formats, by the file's first bytes."""
    with _opened(path) as file:
        start = file.read(8)
    return next((name for name, starts in _STARTS.items() if start.startswith(starts)), None)


def read_page(path: Path) -> Page | None:
    """The page that holds the image, if the file is a TIFF."""
    if read_format(path) != "TIFF":
        return None
    with _opened(path) as file:
        return main_page(file, path)


@contextmanager
def open_header(path: PathLike) -> Iterator[Image.Image]:
    """The file in Pillow, at the page that holds its image, and with its orientation in its EXIF data."""
    local = local_image(path)
    page = read_page(local)
    # Given a name instead of a file, Pillow maps some TIFFs into memory and loses their rotation.
    with _opened(local) as file:
        with without_pillows_limit():
            image = Image.open(file)
            if page:
                image.seek(page.index)
        with image:
            check_size(*image.size, path)
            # A JPEG's further images are previews and depth maps.
            if image.format not in ("TIFF", "MPO") and getattr(image, "is_animated", False):
                raise UserError(f"{path} holds several frames. Save them as a video, or each as a file.")
            _settle_orientation(image, file)
            yield image


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation that has yet to be applied."""
    value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # PNG's override would decode the pixels.
    return choose_orientation(value, None)


def _settle_orientation(image: Image.Image, file: IO[bytes]) -> None:
    """Copies the orientation into the EXIF data, from EXIF or XMP. Pillow reads only some spellings of XMP."""
    if image.format == "PNG" and _has_late_metadata(file):
        with without_pillows_limit():
            image.info |= Image.open(file).copy().info  # Decoding `image` itself would hide its depth.
    exif, xmp = Image.Image.getexif(image), image.info.get("xmp")
    exif[ExifTags.Base.Orientation] = choose_orientation(exif.get(ExifTags.Base.Orientation), xmp)


def _has_late_metadata(png: IO[bytes]) -> bool:
    """Whether EXIF or XMP data follows the pixels."""
    png.seek(8)
    past_pixels = False
    while len(start := png.read(32)) == 32:
        if past_pixels and start[4:].startswith(_PNG_METADATA):
            return True
        past_pixels |= start[4:8] == b"IDAT"
        png.seek(int.from_bytes(start[:4]) + 12 - len(start), os.SEEK_CUR)
    return False


def check_size(width: int, height: int, name: object) -> None:
    if width * height > MOST_PIXELS:
        raise UserError(
            f"{name} has {width * height / 1e6:.0f} megapixels, and at most {MOST_PIXELS / 1e6:.0f} are read whole. "
            f"A TIFF of any size can be read in tiles, which {GEO_EXTRA}."
        )


@contextmanager
def without_pillows_limit() -> Iterator[None]:
    """Lifts Pillow's decompression bomb limit, which is below ours. It is a global, so it is restored afterwards."""
    with _pillows_limit:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """Opens the file, and turns any error in reading it into an `UnreadableImage`."""
    try:
        with path.open("rb") as file:
            yield file
    except Image.UnidentifiedImageError as error:
        hint = f" A multi-band TIFF {GEO_EXTRA}." if path.suffix.lower() in (".tif", ".tiff") else ""
        raise UnreadableImage(
            f"Cannot read the image {path}: it is damaged, or in a format we do not read.{hint}"
        ) from error
    except UserError:
        raise
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, OverflowError, struct.error) as error:
        raise UnreadableImage(f"Cannot read the image {path}: {error}") from error
