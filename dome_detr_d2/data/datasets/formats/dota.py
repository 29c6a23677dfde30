"""DOTA's text files: one an image, with rows `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`. We take the enclosing box."""

import re
from pathlib import Path

from ..records import Problems, Record, enclosing_box, make_annotation
from . import text

_DIFFICULTIES = ("0", "1", "2")  # DOTA's own tiling gives 2 to an object that a tile cuts.
_NO_NAME = re.compile(r"(?<![\d.])[01]?\.\d+(?![\w.])|\d%| (true|false|difficult)$", re.IGNORECASE)


def fits(fields: list[str]) -> bool:
    return len(fields) >= 9 and bool(text.numbers(fields[:8])) and not text.numbers(fields[8:9])


def read_labels(path: Path, record: Record, problems: Problems) -> None:
    for row in text.read_rows(path):
        if not fits(row.fields) or not row.fields[8]:
            raise row.error("expected the x and y of four corners, a class name and a difficulty")
        row.check_pixels(8)
        corners, words = text.numbers(row.fields[:8]), row.fields[8:]
        difficulty = words.pop() if len(words) > 1 and words[-1] in _DIFFICULTIES else None
        # Only a difficulty after it shows that a number belongs to the name, as in "Boeing 737 0".
        loose = [word for word in words if text.numbers([word])]
        named = all(difficulty and word.isdecimal() and word not in _DIFFICULTIES for word in loose)
        if not named or _NO_NAME.search(name := " ".join(words)):
            raise row.error("only a difficulty of 0, 1 or 2 may follow the class name, not a score or a flag")
        box = enclosing_box(corners[::2], corners[1::2])
        record["annotations"].append(make_annotation(box, name, difficult=difficulty not in (None, "0")))
