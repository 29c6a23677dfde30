"""Rows of a text label file, however an editor or a spreadsheet saved it."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError
from ...files import read_text

_FEWEST_NUMBERS = 4  # Every format's row has a box.
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # A spreadsheet's error, such as #REF!, is a faulty row instead.


class Row(NamedTuple):
    path: Path
    number: int
    line: str
    fields: list[str]

    def error(self, what: str) -> UserError:
        return UserError(f"{self.path}, line {self.number}: {what}: {self.line[:80]!r}")


def read_rows(path: Path) -> Iterator[Row]:
    """Without empty rows, comments, and the titles and headings above the first row."""
    started = False
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        # One separator a line, so that a decimal comma fails instead of making two numbers.
        separator = ";" if ";" in line else "," if "," in line else None
        fields = [field.strip(" \t\"'") for field in line.strip(" \t").rstrip(",; \t").split(separator)]
        if any(fields) and not _COMMENT.match(fields[0]) and (started or not _is_heading(line)):
            started = True
            yield Row(path, number, line, fields)


def numbers(fields: Sequence[str]) -> list[float]:
    """The fields as finite numbers, or none if one is anything else."""
    try:
        values = list(map(float, fields))
    except ValueError:
        return []
    return values if math.isfinite(sum(map(abs, values))) else []


def _is_heading(line: str) -> bool:
    words = re.split(r"[\s,;|\"']+", line)
    numeric = [word for word in words if numbers([word]) or word.lower().lstrip("-") in ("nan", "inf")]
    return any(map(str.isalpha, line)) and len(numeric) < _FEWEST_NUMBERS
