"""Pascal VOC's XML files: one an image."""

from pathlib import Path
from xml.etree import ElementTree

from ....errors import UserError
from ....structures.classes import typed_name
from ..records import Problems, Record, around_turned, enclosing_box, make_annotation
from .text import numbers

_SHAPES = {"bndbox", "robndbox", "rotated_bndbox", "xmin", "box", "bbox", "polygon", "points"}
_TRUE, _FALSE = ("1", "true", "yes"), ("", "0", "false", "no", "unspecified")


def fits(path: Path) -> bool:
    try:
        _parse(path)
    except UserError:
        return False
    return True


def read_labels(path: Path, record: Record, problems: Problems) -> None:
    """Corners are taken as they stand. Labelling tools do not follow the original's counting from 1."""
    root = _parse(path)
    size = numbers([root.findtext(f"size/{side}") or "" for side in ("height", "width")])
    if size and all(size):  # Some tools write 0.
        record["listed_size"] = tuple(map(round, size))
    objects = list(root.iter("object"))  # At any depth: some tools wrap them in <objects>.
    in_objects = {element for item in objects for element in item.iter()}
    for stray in (element for element in root.iter() if element.tag in _SHAPES and element not in in_objects):
        raise UserError(f"{path} has a <{stray.tag}> outside any <object>.")

    for number, item in enumerate(objects, start=1):
        name = typed_name(item.findtext("name") or "")
        corners = numbers([item.findtext(f"bndbox/{edge}") or "" for edge in ("xmin", "ymin", "xmax", "ymax")])
        if not name or not corners or len(item.findall("bndbox") + item.findall("name")) > 2:
            raise UserError(f"{path}, object {number}: it needs a name, and one bndbox of four numbers.")
        if any(numbers([item.findtext("bndbox/angle") or ""])):
            raise UserError(f"{path}, object {number}: its bndbox has an angle. Give the upright box around it.")
        difficult = (item.findtext("difficult") or "").strip().lower().removesuffix(".0")
        if difficult not in _TRUE + _FALSE:
            raise UserError(f"{path}, object {number}: difficult must be 0 or 1.")
        box = enclosing_box(corners[::2], corners[1::2])
        if degrees := numbers([item.findtext("attributes/attribute[name='rotation']/value") or ""]):
            box = around_turned(box, *degrees)
        record["annotations"].append(make_annotation(box, name, difficult=difficult in _TRUE))


def _parse(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, ValueError, LookupError, OSError) as error:  # A bad encoding raises some.
        raise UserError(f"Cannot read {path} as XML: {error}.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise UserError(f"{path} is not a Pascal VOC file: it holds <{root.tag}>, not <annotation>.")
    return root
