"""What is checked of every image of a user's dataset, whatever its format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...io.images import check_whole, read_size
from .listed_sizes import settle_orientation
from .records import Problems, Record, Split, are_shares, is_trained_on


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
    settle_orientation(split, sources)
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
