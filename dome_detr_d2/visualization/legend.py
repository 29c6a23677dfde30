"""A strip of text and colour swatches under a picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .fonts import legible

Colour = tuple[int, int, int]
Entry = tuple[str, Colour | None]

_BACKGROUND, _TEXT = (24, 24, 24), (235, 235, 235)
_LARGEST_TEXT = 120


def with_legend(picture: np.ndarray, entries: Sequence[Entry]) -> np.ndarray:
    """The picture with the entries below it, in as many lines as they need. An entry without a colour is plain text."""
    width = picture.shape[1]
    size = min(max(14, width // 70), _LARGEST_TEXT)
    line_height = size * 3 // 2
    placed = []
    x, line = size // 2, 0
    for text, colour in entries:
        text, file = legible(text)
        font = ImageFont.truetype(file, size)
        length = round(font.getlength(text)) + (size if colour else 0)
        if x + length > width and x > size:
            x, line = size // 2, line + 1
        placed.append((x, line * line_height + size // 3, text, colour, font))
        x += length + size

    strip = Image.new("RGB", (width, (line + 1) * line_height + size // 3), _BACKGROUND)
    draw = ImageDraw.Draw(strip)
    for x, y, text, colour, font in placed:
        if colour:
            draw.rectangle((x, y + size // 4, x + size * 2 // 3, y + size // 4 + size * 2 // 3), fill=colour)
        draw.text((x + (size if colour else 0), y), text, font=font, fill=_TEXT)
    return np.concatenate([picture, np.asarray(strip)])
