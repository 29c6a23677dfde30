"""YOLO's text files: one an image, with rows `class cx cy w h` or `class x1 y1 x2 y2 ...` in shares of the image."""

from pathlib import Path

from ..records import Problems, Record, enclosing_box, make_annotation
from . import text

_TOO_LARGE = 2  # Boxes may leave the image a little. From here on, a number is no share.


def fits(fields: list[str]) -> bool:
    values = text.numbers(fields[1:5])
    return len(values) == 4 and max(map(abs, values)) < _TOO_LARGE


def read_labels(path: Path, record: Record, problems: Problems, keypoint_values: int = 0) -> None:
    """`keypoint_values` is how many numbers after each box are keypoints, which are not used."""
    width, height = record["width"], record["height"]
    rows = list(text.read_rows(path))
    has_polygons = any(len(row.fields) > 7 for row in rows)
    for row in rows:
        category, *values = text.numbers(row.fields) or [-1.0]
        if category < 0 or not category.is_integer() or len(values) < 4:
            raise row.error("expected a class number, then cx cy w h or a polygon's x y x y ...")
        if not fits(row.fields):
            raise row.error(
                "coordinates must be shares of the image's size, from 0 to 1. Rows in pixels must have "
                "VisDrone's eight columns or DOTA's corners and class name"
            )
        if keypoint_values and len(values) > 4:
            if len(values) - keypoint_values not in (4, 5):
                raise row.error(f"by kpt_shape, {keypoint_values} numbers follow the box")
            del values[4 : 4 + keypoint_values]

        if len(values) == 4 or (len(values) == 5 and 0 <= values[4] <= 1):
            x, y, w, h = values[0] - values[2] / 2, values[1] - values[3] / 2, values[2], values[3]
            problems.note("rows with a number after the box, which is taken for a score", path.name, len(values) - 4)
        elif _is_polygon(values, has_polygons):
            x, y, w, h = enclosing_box(values[::2], values[1::2])
        else:
            raise row.error(
                "this is neither a box nor a polygon. Remove scores, angles and track numbers after the box, or "
                "declare keypoints with kpt_shape in the YAML file"
            )
        record["annotations"].append(make_annotation([x * width, y * height, w * width, h * height], int(category)))


def _is_polygon(values: list[float], among_polygons: bool) -> bool:
    """A tracker's box, score and track number are as many numbers as a triangle, but one of them is whole."""
    could_be_tracked = len(values) == 6 and any(value.is_integer() for value in values[4:]) and not among_polygons
    return len(values) % 2 == 0 and max(map(abs, values)) < _TOO_LARGE and not could_be_tracked
