"""A font for users' text, which may be in any script."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager


def legible(text: str) -> tuple[str, str]:
    """The text on one line, and the file of a font that shows it. Letters that no font here has become escapes."""
    text = " ".join(text.split())
    default = font_manager.findfont("DejaVu Sans")  # Matplotlib brings it along.
    if (letters := set(map(ord, text))) <= _letters_of(default):
        return text, default
    for font in font_manager.fontManager.ttflist:
        if "Last Resort" not in font.name and letters <= _letters_of(font.fname):  # That one draws only boxes.
            return text, font.fname
    return "".join(x if ord(x) in _letters_of(default) else ascii(x)[1:-1] for x in text), default


@cache
def _letters_of(path: str) -> frozenset[int]:
    with suppress(OSError, RuntimeError):
        return frozenset(font_manager.get_font(path).get_charmap())
    return frozenset()
