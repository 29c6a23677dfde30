"""Detects labels that parse but follow another box convention, which takes a whole split's boxes to show."""

from collections.abc import Sequence

import numpy as np

from ....errors import UserError
from ..records import Record, box_array

_FEWEST_MISFITS = 3


def check_doubts(records: Sequence[Record]) -> None:
    """Removes each annotation's `doubt`, the error for an ambiguous row, and raises the first if most have one."""
    doubts = [item.pop("doubt", None) for record in records for item in record["annotations"]]
    if 4 * sum(map(bool, doubts)) > 3 * len(doubts):
        raise UserError(next(filter(None, doubts)))


def first_with_corners(records: Sequence[Record], *, centred: bool = False) -> int | None:
    """If the boxes were written as x1, y1, x2, y2, the index of the first record that shows it.

    All must fit their images as corners, and many must leave them otherwise, or list the corners' area.
    With `centred`, the first two numbers were read as the box's centre.
    """
    owned = [(i, item) for i, x in enumerate(records) if "width" in x and "height" in x for item in x["annotations"]]
    sizes = np.reshape([(records[i]["width"], records[i]["height"]) for i, _ in owned], (-1, 2))
    starts, sides = np.hsplit(box_array([item for _, item in owned]), 2)
    written = starts + sides / 2 if centred else starts
    if not ((written >= -1) & (written <= sides) & (sides <= sizes + 1)).all():
        return None
    areas = np.array([item.get("area", np.nan) for _, item in owned])
    by_area = np.isclose(areas, (sides - written).prod(1)) & ~np.isclose(areas, sides.prod(1))
    misfits = by_area | ((starts + sides > sizes + 1) | (starts < -1)).any(1)
    return owned[misfits.argmax()][0] if misfits.sum() >= max(_FEWEST_MISFITS, len(owned) / 4) else None
