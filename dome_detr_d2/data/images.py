"""The one image reader, for training and prediction, and the writer of pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from ..errors import UserError
from ..files import PathLike, atomic_write, local_file

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
_SIGNATURE = "Drawn by dome-detr"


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
        # Given a name instead of a file, Pillow maps some TIFFs into memory and loses their rotation.
        with Path(local_file(path, "Image")).open("rb") as file, Image.open(file) as image:
            yield image
    except Image.UnidentifiedImageError as error:
        raise UserError(f"Cannot read the image {path}: it is damaged, or in no format that Pillow reads.") from error
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {path}: {error}") from error


def write_picture(picture: np.ndarray, path: Path) -> None:
    """A PNG or, at a quality that keeps thin coloured lines, a JPEG. It is signed, for `is_our_picture`."""
    image = Image.fromarray(picture)
    with atomic_write(path) as file:
        if path.suffix.lower() == ".png":
            (text := PngImagePlugin.PngInfo()).add_text("comment", _SIGNATURE)
            image.save(file, "PNG", compress_level=1, pnginfo=text)
        else:
            image.save(file, "JPEG", quality=92, subsampling=0, comment=_SIGNATURE)


def is_our_picture(path: Path) -> bool:
    """Whether `write_picture` wrote it, so that it is neither a user's image to keep nor one to detect in."""
    try:
        with _open(path) as image:
            return image.info.get("comment") in (_SIGNATURE, _SIGNATURE.encode())
    except UserError:
        return False
