"""Decodes a whole image with Pillow, or with OpenCV where Pillow would lose depth."""

from contextlib import nullcontext
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import ExifTags, Image

from ..errors import UnreadableImage
from .bands import BandSelection, hide, measure_levels, to_8_bits
from .files import PathLike
from .headers import GEO_EXTRA, local_image, orientation_of, without_pillows_limit
from .orientation import upright
from .sampling import is_mask, patchwork, scene_values


@dataclass
class Decoded:
    values: np.ndarray  # The three chosen bands, upright and at their own depth.
    missing: np.ndarray | None  # Where there is no data.

    def sample(self) -> np.ndarray:
        return scene_values(patchwork(self.values), None if self.missing is None else patchwork(self.missing))

    def render(self, selection: BandSelection) -> np.ndarray:
        if self.values.dtype == np.uint8:
            return hide(self.values, self.missing)
        return hide(to_8_bits(self.values, selection.levels or measure_levels([self.sample()])), self.missing)


def decode(image: Image.Image, selection: BandSelection, path: PathLike | None) -> Decoded:
    """`path` is the file that `image` was opened from, if any."""
    values = _with_opencv(image, path) if path and is_deep_colour(image) else _with_pillow(image)
    missing = np.isnan(values).all(2) if values.dtype.kind == "f" else None
    if values.shape[2] == 4 and 4 not in (selection.bands or ()) and is_mask(patchwork(values)[..., [0, 3]]):
        missing = values[..., 3] == 0
    return Decoded(selection.take_bands(values, path or "The image"), missing)


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits a band. Pillow's mode hides that for colour images, so this asks each format."""
    if image.mode.startswith(("I", "F")):
        return True
    if not (tiles := getattr(image, "tile", None)):
        return False
    match image.format:
        case "TIFF":
            return bool(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) > 8)
        case "PNG":
            return ";16" in tiles[0].args
        case "PPM":
            return tiles[0].codec_name == "ppm" and tiles[0].args[-1] > 255
        case "JPEG2000":
            return _jpeg_2000_bits(image) > 8
    return False


def is_deep_colour(image: Image.Image) -> bool:
    return len(image.getbands()) > 1 and is_deep(image)


def _jpeg_2000_bits(image: Image.Image) -> int:
    """The first band's bit depth, from the SIZ marker at the start of the codestream."""
    file = image.fp  # type: ignore[attr-defined]
    file.seek(0)
    _, _, sizes = file.read(2**20).partition(b"\xff\x4f\xff\x51")
    return (sizes[38] & 0x7F) + 1 if len(sizes) > 38 else 8


def _with_pillow(image: Image.Image) -> np.ndarray:
    # Pillow checks a TIFF's size again as it decodes it, and also applies its orientation.
    with without_pillows_limit() if image.format == "TIFF" else nullcontext():
        image.load()
    orientation = orientation_of(image)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    as_it_is = image.mode == mode or is_deep(image)
    return upright(np.atleast_3d(np.asarray(image if as_it_is else image.convert(mode))), orientation)


def _with_opencv(image: Image.Image, path: PathLike) -> np.ndarray:
    encoded = np.fromfile(local_image(path), np.uint8)
    found, pages = cv2.imdecodemulti(encoded, cv2.IMREAD_UNCHANGED, range=(image.tell(), image.tell() + 1))
    if not found:
        raise UnreadableImage(f"Cannot read the image {path}: it is damaged, or it {GEO_EXTRA}.")
    values = np.atleast_3d(pages[0])
    if values.shape[2] >= 3:
        values = values[..., [2, 1, 0, 3][: values.shape[2]]]
    # OpenCV has already applied a TIFF's orientation tag, but it does not read XMP.
    turned = ExifTags.Base.Orientation in getattr(image, "tag_v2", ())
    return values if turned else upright(values, orientation_of(image))
