"""DOTA's text files: one an image, with rows `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`. We take the enclosing box."""

from pathlib import Path

from ..records import Problems, Record, enclosing_box, make_annotation
from . import text


def fits(fields: list[str]) -> bool:
    return len(fields) >= 9 and bool(text.numbers(fields[:8])) and not text.numbers(fields[8:9])


def read_labels(path: Path, record: Record, problems: Problems) -> None:
    for row in text.read_rows(path):
        corners, words = text.numbers(row.fields[:8]), row.fields[8:]
        name = " ".join(words[:-1] if len(words) > 1 and words[-1] in ("0", "1", "2") else words)
        if not corners or not name or text.numbers(words[:1]):
            raise row.error("expected the x and y of four corners, a class name and a difficulty")
        record["annotations"].append(make_annotation(enclosing_box(corners[::2], corners[1::2]), name))
