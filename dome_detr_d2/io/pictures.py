"""Writes our pictures, and tells them from a user's images."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from ..errors import UserError
from .files import atomic_write
from .headers import open_header

_SIGNATURE = "Drawn by dome-detr"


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
    """Whether `write_picture` wrote it. Such a file may be replaced, and is not an input for prediction."""
    try:
        with open_header(path) as image:
            return image.info.get("comment") in (_SIGNATURE, _SIGNATURE.encode())
    except UserError:
        return False


def check_replaceable(path: Path) -> None:
    if path.exists() and not is_our_picture(path):
        raise UserError(f"A picture would replace the image {path}. Choose another --output.")


def remove_pictures(paths: Iterable[Path]) -> None:
    """Deletes those of the files that `write_picture` wrote."""
    for path in filter(is_our_picture, paths):
        path.unlink()
