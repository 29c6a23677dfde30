"""YOLO's text files: one an image, with rows `class cx cy w h` or `class x1 y1 x2 y2 ...` in shares of the image."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path, PurePath

import yaml

from ...errors import UserError
from ...files import read_text
from ..records import Problems, Record, enclosing_box, make_annotation
from . import text

_LARGEST_SHARE = 2  # Boxes may leave the image a little. Beyond this, the numbers are pixels.
_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")


def read_labels(path: Path, record: Record, problems: Problems, keypoints: bool = False) -> None:
    """With `keypoints`, what follows a row's box is not a polygon."""
    width, height = record["width"], record["height"]
    for row in text.read_rows(path):
        category, *values = text.numbers(row.fields[: 5 if keypoints else None]) or [-1.0]
        is_polygon = len(values) >= 6 and len(values) % 2 == 0
        if category < 0 or not category.is_integer() or not (is_polygon or len(values) in (4, 5)):
            raise row.error("expected a class number, then cx cy w h or a polygon's x y x y ...")
        if max(map(abs, values if is_polygon else values[:4])) > _LARGEST_SHARE:
            raise row.error("coordinates must be shares of the image's size, from 0 to 1")
        if is_polygon:
            x, y, w, h = enclosing_box(values[::2], values[1::2])
        else:
            (x, y), (w, h) = (values[0] - values[2] / 2, values[1] - values[3] / 2), values[2:4]  # A score may follow.
        record["annotations"].append(make_annotation([x * width, y * height, w * width, h * height], int(category)))


@dataclass
class Description:
    """What the dataset's YAML file, or its list of names, says."""

    source: Path
    names: dict[int, str]
    places: dict[str, list[str]] = field(default_factory=dict)  # The folders of train, val and test.
    keypoints: bool = False

    def check_numbering(self, used: Collection[int]) -> None:
        if used and 0 not in used and max(used) == len(self.names) and max(used) not in self.names:
            raise UserError(
                f"{self.source} names the classes 0 to {len(self.names) - 1}, but the labels seem to count from 1. "
                "If they do, put an unused name first."
            )


def find_description(root: Path, files: list[PurePath]) -> Description | None:
    """A YAML file comes before a list of names, and one near the top before one further down."""
    for suits, read in [(_is_yaml, _read_yaml), (is_name_list, _read_name_list)]:
        candidates = sorted(filter(suits, files), key=lambda file: len(file.parts))
        if found := [description for file in candidates if (description := read(root / file))]:
            for other in found:
                if other.names != found[0].names and len(other.source.parts) == len(found[0].source.parts):
                    raise UserError(f"{found[0].source} and {other.source} name the classes differently. Keep one.")
            return found[0]
    return None


def is_name_list(file: PurePath) -> bool:
    return file.name.lower() in _NAME_LISTS or file.suffix.lower() == ".names"


def _is_yaml(file: PurePath) -> bool:
    return file.suffix.lower() in (".yaml", ".yml") and len(file.parts) <= 2


def _read_name_list(path: Path) -> Description | None:
    names = dict(enumerate(filter(None, map(str.strip, read_text(path).splitlines()))))
    return Description(path, names) if names else None


def _read_yaml(path: Path) -> Description | None:
    source = read_text(path)
    if "names" not in source.lower():
        return None
    try:
        contents = yaml.load(source, yaml.BaseLoader)  # Only text, so that a class called "no" keeps its name.
        settings = {key.lower(): value for key, value in contents.items()} if isinstance(contents, dict) else {}
        if not isinstance(listed := settings.get("names"), dict | list):
            return None
        names = {int(i): name for i, name in (listed.items() if isinstance(listed, dict) else enumerate(listed))}
        places = {key: settings[key] for key in ("train", "val", "test") if settings.get(key)}
        places = {key: value if isinstance(value, list) else [value] for key, value in places.items()}
        if not all(isinstance(value, str) for values in (names.values(), *places.values()) for value in values):
            raise ValueError("names and paths must be text")
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {' '.join(str(error).split())}.") from error
    return Description(path, names, places, keypoints="kpt_shape" in settings)
