"""A strip of text and colour swatches under a picture."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

_BACKGROUND, _TEXT = (24, 24, 24), (235, 235, 235)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size)  # Matplotlib brings it along.


def with_legend(picture: np.ndarray, entries: Sequence[tuple[str, Colour | None]]) -> np.ndarray:
    """The picture with the entries below it, in as many lines as they need. An entry without a colour is plain text."""
    width = picture.shape[1]
    size = max(14, width // 70)
    font, line_height = _font(size), size * 3 // 2
    placed = []
    x, line = size // 2, 0
    for text, colour in entries:
        text = " ".join(text.split())
        length = round(font.getlength(text)) + (size if colour else 0)
        if x + length > width and x > size:
            x, line = size // 2, line + 1
        placed.append((x, line * line_height + size // 3, text, colour))
        x += length + size

    strip = Image.new("RGB", (width, (line + 1) * line_height + size // 3), _BACKGROUND)
    draw = ImageDraw.Draw(strip)
    for x, y, text, colour in placed:
        if colour:
            draw.rectangle((x, y + size // 4, x + size * 2 // 3, y + size // 4 + size * 2 // 3), fill=colour)
        draw.text((x + (size if colour else 0), y), text, font=font, fill=_TEXT)
    return np.concatenate([picture, np.asarray(strip)])
