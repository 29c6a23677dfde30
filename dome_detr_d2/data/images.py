"""The one image reader, for training and prediction, and the writer of pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import UserError
from ..files import PathLike, atomic_write, local_file

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
_JPEG: dict[str, Any] = {"format": "JPEG", "quality": 92, "subsampling": 0}


def read_image(path: PathLike) -> np.ndarray:
    """RGB (height, width, 3) in uint8, turned upright as its EXIF data says."""
    with _open(path) as image:
        return to_rgb(image, str(path))


def read_size(path: PathLike) -> tuple[int, int]:
    """The (height, width) that `read_image` gives, from the file's header."""
    with _open(path) as image:
        _check_depth(image, str(path))
        # Asking a PNG for EXIF data that its header lacks decodes it all, and a TIFF's size is upright already.
        turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


def to_rgb(image: Image.Image, name: str) -> np.ndarray:
    _check_depth(image, name)
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _check_depth(image: Image.Image, name: str) -> None:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        raise UserError(f"{name} has more than 8 bits a channel. Stretch it to 8 bits first.")


@contextmanager
def _open(path: PathLike) -> Iterator[Image.Image]:
    try:
        with Image.open(local_file(path, "Image")) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {path}: {error}") from error


def write_image(image: np.ndarray, path: Path) -> None:
    """A PNG or, at a quality that keeps thin coloured lines, a JPEG."""
    options = {"format": "PNG", "compress_level": 1} if path.suffix.lower() == ".png" else _JPEG
    with atomic_write(path) as file:
        Image.fromarray(image).save(file, **options)
