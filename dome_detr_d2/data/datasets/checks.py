"""Checks the images and boxes of a user's dataset, whatever its format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import UserError
from ...io.images import check_whole, read_layout, read_size
from ...io.orientation import to_upright, upright_size
from .records import Problems, Record, Split, are_shares, enclosing_box, is_trained_on


def measure_image(file: Path, problems: Problems) -> dict[str, int] | None:
    """Its `height` and `width`, if it can be read."""
    try:
        height, width = read_size(file)
        check_whole(file)
    except UserError as error:
        problems.note("images that cannot be read, left out", error)
        return None
    return {"height": height, "width": width}


def check_boxes(split: Split, sources: Sequence[Path]) -> None:
    """Repairs or counts what training cannot use. `sources` has the label file of each record."""
    _settle_orientation(split, sources)
    for record, source in zip(split.records, sources, strict=True):
        if are_shares([annotation["bbox"] for annotation in record["annotations"]]):
            raise UserError(f"{source}: its boxes all lie in the image's first pixel. Are they shares of its size?")
        _drop_repeats(record, source, split.problems)
        for annotation in record["annotations"]:
            annotation.pop("area", None)  # It may be a mask's, or stale, and the scale bins go by the box.
            if fault := _fault(annotation, record["height"], record["width"]):
                split.problems.note(fault, Path(record["file_name"]).name)


def _drop_repeats(record: Record, source: Path, problems: Problems) -> None:
    """Two equal targets would teach the model to find each object twice."""
    distinct: dict[tuple, dict[str, Any]] = {}
    for item in record["annotations"]:
        distinct.setdefault(
            (*(round(value, 2) for value in item["bbox"]), item["category_id"], is_trained_on(item)), item
        )
    place = f"{Path(record['file_name']).name} in {source.name}"
    problems.note("repeated boxes, left out", place, len(record["annotations"]) - len(distinct))
    record["annotations"] = list(distinct.values())


def _fault(annotation: dict[str, Any], height: int, width: int) -> str | None:
    x, y, w, h = annotation["bbox"]
    if not is_trained_on(annotation):
        return "boxes marked iscrowd or ignore, not trained on"
    if min(min(x + w, width) - max(x, 0), min(y + h, height) - max(y, 0)) < 1 - 1e-3:
        return "boxes with less than a pixel inside the image, not trained on"
    if min(x, y, width - x - w, height - y - h) < -0.5:
        return "boxes that leave the image, clipped for training"
    return None


def _settle_orientation(split: Split, sources: Sequence[Path]) -> None:
    """Removes each record's `listed_size`, and moves boxes that were drawn before EXIF rotation to the upright image.

    Labels may list a photo's size before that rotation whichever way it was shown, so only the boxes tell which.
    """
    turned = []
    for record, source in zip(split.records, sources, strict=True):
        size = record["height"], record["width"]
        if (listed := record.pop("listed_size", size)) != size:
            if upright_size(listed[0], listed[1], orientation := read_layout(record["file_name"])[1]) != size:
                raise _mismatch(record, source, listed, "so its boxes cannot be placed.")
            if record["annotations"]:
                turned.append((record, source, orientation, _drawn_upright(record)))

    # One tool labelled the split, so an ambiguous photo follows the unambiguous ones if they all agree.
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
