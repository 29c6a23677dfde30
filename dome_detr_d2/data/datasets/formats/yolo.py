"""YOLO's text files: one an image, with rows `class cx cy w h` or `class x1 y1 x2 y2 ...` in shares of the image."""

from pathlib import Path

from ..records import Problems, Record, enclosing_box, make_annotation
from . import text

_TOO_LARGE = 2  # Boxes may leave the image a little. A number this large is not normalised.
_MARGIN = 0.02  # How far rounding, or a careless hand, moves a point.
_NO_POLYGON = (
    "this is neither a box nor a polygon. Remove scores, angles and track numbers after the box, or declare "
    "keypoints with kpt_shape in the YAML file"
)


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

        doubt = None
        if len(values) == 4 or (len(values) == 5 and 0 <= values[4] <= 1):
            row.check_heading("XYwh", "xywh")
            if len(values) == 5 and _is_inside(values[1:]) and not _is_inside(values[:4]):
                raise row.error("a score or a track number seems to come before the box. Remove it")
            x, y, w, h = values[0] - values[2] / 2, values[1] - values[3] / 2, values[2], values[3]
            problems.note("rows with a number after the box, which is taken for a score", path.name, len(values) - 4)
        elif _is_polygon(values, has_polygons):
            x, y, w, h = enclosing_box(values[::2], values[1::2])
            doubt = str(row.error(_NO_POLYGON)) if _starts_with_a_box(values) else None
        else:
            raise row.error(_NO_POLYGON)
        box = [x * width, y * height, w * width, h * height]
        record["annotations"].append(make_annotation(box, int(category), doubt=doubt))


def _is_inside(box: list[float]) -> bool:
    return all(abs(centre - 0.5) + side / 2 <= 0.5 + _MARGIN for centre, side in (box[::2], box[1::2]))


def _starts_with_a_box(values: list[float]) -> bool:
    """Whether a polygon's numbers also make sense as a box with two scores, or with keypoints that lie in it."""
    (x, y, w, h), rest = values[:4], values[4:]

    def is_keypoint(px: float, py: float) -> bool:
        return px == py == 0 or (abs(px - x) <= w / 2 + _MARGIN and abs(py - y) <= h / 2 + _MARGIN)

    steps = (step for step in (2, 3) if len(rest) % step == 0)  # Each may be followed by its visibility.
    has_keypoints = any(all(map(is_keypoint, rest[::step], rest[1::step])) for step in steps)
    # If (w, h), read as a point, lies in the box too, the row is more likely a small polygon.
    return _is_inside(values[:4]) and not is_keypoint(w, h) and (len(rest) == 2 or has_keypoints)


def _is_polygon(values: list[float], among_polygons: bool) -> bool:
    """Six numbers are a triangle, or a box with a score and a track id. A whole number at the end suggests an id."""
    could_be_tracked = len(values) == 6 and any(value.is_integer() for value in values[4:]) and not among_polygons
    return len(values) % 2 == 0 and max(map(abs, values)) < _TOO_LARGE and not could_be_tracked
