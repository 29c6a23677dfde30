"""The pixels of a dataset dict, which may stand for only a part of its file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...io.bands import AS_IT_IS, BandSelection
from ...io.images import Pixels, open_image
from .records import Record


def open_record(record: Record, band_selection: BandSelection = AS_IT_IS, image: "Pixels | None" = None) -> Any:
    """Its `window` alone if it has one, and black in its `hidden` windows. `image` is its file, if that is open."""
    image = open_image(record["file_name"], band_selection) if image is None else image
    if window := record.get("window"):
        x0, y0, x1, y1 = window
        return image[y0:y1, x0:x1].copy()
    return _PartlyHidden(image, np.array(record["hidden"])) if record.get("hidden") else image


@dataclass
class _PartlyHidden:
    """Every slice is black in the `windows`, so that no crop or other augmentation can show what lies there."""

    image: Pixels
    windows: np.ndarray  # (N, 4) corners

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image.shape

    def __getitem__(self, part: tuple[slice, slice]) -> np.ndarray:
        pixels = np.array(self.image[part])
        top, left = (own.indices(length)[0] for own, length in zip(part, self.shape[:2], strict=True))
        moved = (self.windows - [left, top, left, top]).clip(0, pixels.shape[1::-1] * 2)
        for x0, y0, x1, y1 in moved[(moved[:, 2:] > moved[:, :2]).all(1)]:
            pixels[y0:y1, x0:x1] = 0
        return pixels
