"""The files beside an image that belong to it: a world file, a .prj, GDAL's .aux.xml and .msk."""

import math
import os
from pathlib import Path

from ..errors import UserError
from .files import read_text


def find_sidecar(image: Path, *endings: str, by_stem: bool = True) -> Path | None:
    """The first file that has one of the endings, in either letter case, after the image's name or else its stem."""
    bases = (image.name, image.stem) if by_stem else (image.name,)
    paths = (image.with_name(base + case) for end in endings for base in bases for case in (end, end.upper()))
    return next(filter(os.path.isfile, paths), None)  # `Path.is_file` raises if a name is too long.


def find_world_file(image: Path) -> Path | None:
    """For a.jpg that is a.jgw, a.jpgw or a.wld, and likewise for other formats."""
    suffix = image.suffix.lower()
    usual = ".jpg" if suffix in (".jpe", ".jfif") else suffix
    return find_sidecar(image, f"{usual[:2]}{usual[-1:]}w", f"{suffix}w", ".wld")


def read_world_file(path: Path) -> tuple[float, ...]:
    """Its affine transform (a, b, c, d, e, f), from the first pixel's outer corner: x = a column + b row + c."""
    words = read_text(path).split()
    try:
        a, d, b, e, x, y = numbers = [float(word.replace(",", ".")) for word in words]
    except ValueError as error:
        raise UserError(f"{path} is no world file: it must hold six numbers, one a line ({error}).") from error
    if not all(map(math.isfinite, numbers)) or a * e == b * d:
        raise UserError(f"{path} is no world file: its pixels have no size.")
    return a, b, x - (a + b) / 2, d, e, y - (d + e) / 2  # The file gives the first pixel's centre.
