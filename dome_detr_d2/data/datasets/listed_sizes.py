"""Labels that list a photo's size as it is stored, before the rotation that its metadata asks for.

Some tools show the upright photo and list the stored size. Others show the stored pixels. Only the boxes tell which.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...errors import UserError
from ...io.images import read_layout
from ...io.orientation import to_upright, upright_size
from .records import Record, Split, enclosing_box


def settle_orientation(split: Split, sources: Sequence[Path]) -> None:
    """Takes each record's `listed_size`, if any, and leaves its boxes on the upright image."""
    turned = []
    for record, source in zip(split.records, sources, strict=True):
        size = record["height"], record["width"]
        if (listed := record.pop("listed_size", size)) != size:
            if upright_size(listed[0], listed[1], orientation := read_layout(record["file_name"])[1]) != size:
                raise _mismatch(record, source, listed, "so its boxes cannot be placed.")
            if record["annotations"]:
                turned.append((record, source, orientation, _drawn_upright(record)))

    # One tool labelled the split, so photos that settle the matter, and agree, settle it for the others.
    verdicts = {upright for *_, upright in turned if upright is not None}
    for record, source, orientation, upright in turned:
        if upright is None and len(verdicts) != 1:
            reason = "and its boxes do not show whether they were drawn before or after its EXIF rotation."
            advice = "If after, correct the listed size. If before, remove the rotation from the image."
            raise _mismatch(record, source, (record["width"], record["height"]), f"{reason} {advice}")
        if upright or (upright is None and True in verdicts):
            split.problems.note("sizes listed before EXIF rotation, with upright boxes", Path(record["file_name"]).name)
        else:
            _turn_boxes(record, orientation)
            split.problems.note("images labelled before EXIF rotation, boxes turned", Path(record["file_name"]).name)


def _mismatch(record: Record, source: Path, listed: tuple[int, int], ending: str) -> UserError:
    return UserError(
        f"{record['file_name']} is {record['width']}x{record['height']} when upright, but {source} says "
        f"{listed[1]}x{listed[0]}, {ending}"
    )


def _drawn_upright(record: Record) -> bool | None:
    """None if the boxes fit both frames or neither. A box may leave its image, so only its centre counts."""
    centres = [(x + w / 2, y + h / 2) for x, y, w, h in (item["bbox"] for item in record["annotations"])]
    right, bottom = map(max, zip(*centres, strict=True))
    upright = right <= record["width"] and bottom <= record["height"]
    stored = right <= record["height"] and bottom <= record["width"]
    return None if upright == stored else upright


def _turn_boxes(record: Record, orientation: int) -> None:
    def turn(box: Sequence[float]) -> list[float]:
        corners = np.reshape(box, (2, 2)).cumsum(0)
        return enclosing_box(*to_upright(corners, (record["height"], record["width"]), orientation).T.tolist())

    for annotation in record["annotations"]:
        annotation["bbox"] = turn(annotation["bbox"])
    if "ignored_regions" in record:
        record["ignored_regions"] = list(map(turn, record["ignored_regions"]))
