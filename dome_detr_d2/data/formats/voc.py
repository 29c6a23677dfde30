"""Pascal VOC's XML files: one an image."""

from pathlib import Path
from xml.etree import ElementTree

from ...errors import UserError
from ..records import Problems, Record, around_turned, enclosing_box, make_annotation
from .text import numbers


def read_labels(path: Path, record: Record, problems: Problems) -> None:
    """Corners are taken as they stand. Labelling tools do not follow the original's counting from 1."""
    root = _parse(path)
    size = numbers([root.findtext(f"size/{side}") or "" for side in ("height", "width")])
    if size and all(size):  # Some tools write 0.
        record["listed_size"] = tuple(map(round, size))
    for number, item in enumerate(root.iterfind("object"), start=1):
        name = (item.findtext("name") or "").strip()
        corners = numbers([item.findtext(f"bndbox/{edge}") or "" for edge in ("xmin", "ymin", "xmax", "ymax")])
        if not name or not corners:
            raise UserError(f"{path}, object {number}: it needs a name, and a bndbox of four numbers.")
        box = enclosing_box(corners[::2], corners[1::2])
        degrees = numbers([item.findtext("attributes/attribute[name='rotation']/value") or ""])
        record["annotations"].append(make_annotation(around_turned(box, *degrees) if degrees else box, name))


def _parse(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, ValueError, LookupError, OSError) as error:  # Some are for the declared encoding.
        raise UserError(f"Cannot read {path} as XML: {error}.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise UserError(f"{path} is not a Pascal VOC file: it holds <{root.tag}>, not <annotation>.")
    return root
