"""What is checked of every image of a user's dataset, whatever its format."""

from pathlib import Path

from ..errors import UserError
from .images import check_whole, read_size
from .records import Problems, Record, is_trained_on


def measure_image(file: Path, problems: Problems) -> dict[str, int] | None:
    """Its `height` and `width`, if it can be read."""
    try:
        height, width = read_size(file)
        check_whole(file)
    except UserError as error:
        problems.note("images that cannot be read, left out", error)
        return None
    return {"height": height, "width": width}


def check_boxes(record: Record, source: Path, problems: Problems) -> None:
    """Takes from `record` the `listed_size` that `source` gave for it, if any, and counts its unusable boxes."""
    height, width, name = record["height"], record["width"], Path(record["file_name"]).name
    if (listed := record.pop("listed_size", (height, width))) != (height, width):
        raise UserError(
            f"{record['file_name']} is {width}x{height} when upright, but {source} says {listed[1]}x{listed[0]}, "
            "so its boxes cannot be placed."
        )
    for annotation in record["annotations"]:
        x, y, w, h = annotation["bbox"]
        annotation.pop("area", None)  # It may be a mask's, or stale, and the scale bins go by the box.
        if not is_trained_on(annotation):
            problems.note("boxes marked iscrowd or ignore, not trained on", name)
        elif w >= 1 and h >= 1 and x >= 0 and y >= 0 and x + w <= width and y + h <= height:
            continue
        elif min(min(x + w, width) - max(x, 0), min(y + h, height) - max(y, 0)) < 1 - 1e-3:
            problems.note("boxes with less than a pixel inside the image, not trained on", name)
        elif min(x, y, width - x - w, height - y - h) < -0.5:
            problems.note("boxes that leave the image, clipped for training", name)
