"""Rows of a text label file, however an editor or a spreadsheet saved it."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ....errors import UserError
from ....io.files import read_text

_FEWEST_NUMBERS = 4  # Every format's row has a box.
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # A spreadsheet's error, such as #REF!, is a faulty row instead.
_DOTA_HEADER = re.compile(r"\W*(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_COLUMNS = {  # The edges left, top, right and bottom, then the centre, then either, then the size.
    "l": r"x_?(min|1)|left",
    "t": r"y_?(min|1)|top",
    "r": r"x_?(max|2)|right",
    "b": r"y_?(max|2)|bottom",
    "X": r"cx|x_?c(ent(er|re))?|cent(er|re)_?x",
    "Y": r"cy|y_?c(ent(er|re))?|cent(er|re)_?y",
    "x": r"x",
    "y": r"y",
    "w": r"w(idth)?",
    "h": r"h(eight)?",
}
_COLUMN = re.compile("|".join(f"(?<![a-z])(?P<{key}>{names})(?![a-z])" for key, names in _COLUMNS.items()), re.I)
_THOUSANDS = re.compile(r"[1-9]\d?\.\d{3}")
_DATE = re.compile(r"\d+([-/.])\d+\1\d+|\d+(:\d\d)+(\.\d+)?|^\W*(19|20)\d\d(?= [^\W\d])")
_VALUE = re.compile(r"(?<![\w.])(\d*\.?\d+|(?:nan|inf|none|null|n/?a)\b)", re.IGNORECASE)


class Row(NamedTuple):
    path: Path
    number: int
    line: str
    fields: list[str]
    heading: str  # The names of the columns, if the file gives them.

    def error(self, what: str) -> UserError:
        return UserError(f"{self.path}, line {self.number}: {what}: {self.line[:80]!r}")

    def check_heading(self, *orders: str) -> None:
        """Refuses a heading whose four box columns are in none of `orders`, which are spelled as in `_COLUMNS`."""
        order = "".join(found.lastgroup or "" for found in _COLUMN.finditer(self.heading))
        if len(order) == 4 and order not in orders:
            raise self.error(f"the heading {self.heading.strip()[:60]!r} names other box columns than this format has")

    def check_pixels(self, count: int) -> None:
        """Spreadsheets that put semicolons between fields write 1200 as 1.200. The first `count` fields are pixels."""
        dotted = [field for field in self.fields[:count] if "." in field] if ";" in self.line else []
        if 0 < len(dotted) < count and all(map(_THOUSANDS.fullmatch, dotted)):
            raise self.error(f"{dotted[0]} could be a fraction or thousands. Save it without a thousands separator")


def read_rows(path: Path) -> Iterator[Row]:
    """Without empty rows, comments, and the titles and headings above the first row.

    Text with neither rows nor column headings below it is no title, and is given as a row for the caller to refuse.
    """
    titles: list[Row] = []
    started, heading = False, ""
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        # One separator a line, so that a decimal comma fails instead of making two numbers.
        separator = ";" if ";" in line else "," if "," in line else None
        fields = [field.strip(" \t\"'") for field in line.strip(" \t").rstrip(",; \t").split(separator)]
        if not started and _is_heading(line):
            heading = line
            continue
        if not any(fields) or _COMMENT.match(fields[0]):
            continue
        row = Row(path, number, line, fields, heading)
        if not started and _is_title(line):
            titles.append(row)
        else:
            started = True
            yield row
    if not (started or heading):
        yield from titles


def numbers(fields: Sequence[str]) -> list[float]:
    """The fields as finite numbers, or none if one is anything else."""
    try:
        values = list(map(float, fields))
    except ValueError:
        return []
    return values if math.isfinite(sum(map(abs, values))) else []


def _is_heading(line: str) -> bool:
    """The names of columns, or one of the lines that DOTA's files start with."""
    return bool(_DOTA_HEADER.match(line)) or (len(_COLUMN.findall(line)) >= 2 and not _VALUE.search(line))


def _is_title(line: str) -> bool:
    """Whether a line is prose, not a faulty row: it has words, no number in front, and few numbers or fractions."""
    text = _DATE.sub("", line).lstrip(" \t\"'([{-")
    values = _VALUE.findall(text)
    few = len(values) < _FEWEST_NUMBERS - 1 and sum("." in value for value in values) < 2
    return few and any(map(str.isalpha, text)) and not _VALUE.match(text)
