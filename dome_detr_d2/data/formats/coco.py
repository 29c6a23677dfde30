"""COCO annotation files. Detectron2's own reader stops at, or silently drops, much that real exports contain."""

import math
from pathlib import Path
from typing import Any

from ...errors import UserError
from ..classes import CategoryId, Classes, id_order
from ..records import Record, Split, around_turned, enclosing_box, make_annotation


def id_key(image_id: object) -> str:
    """What ids are compared by. Tools write the same one as 7, 7.0 and "7"."""
    return str(image_id).removesuffix(".0")


def category_id(value: object) -> CategoryId:
    if not isinstance(value, int | float | str):
        raise ValueError(f"a category's id must be a number or text, not {value}")
    key = id_key(value)
    return int(key) if key.removeprefix("-").isdecimal() else key


def parse_coco(contents: Any, path: Path) -> Split:
    """The dataset dicts of a COCO file's contents, with each `file_name` as the file gives it."""
    if not (isinstance(contents, dict) and "images" in contents and "categories" in contents):
        raise UserError(f"{path} is not a COCO annotation file: it needs 'images' and 'categories'.")
    place = "categories"
    try:
        names = {category_id(category["id"]): _name(category) for category in contents["categories"]}
        if len(names) < len(contents["categories"]):
            raise ValueError("two categories have the same id")
        ids = tuple(sorted(names, key=id_order))
        split, index_of = Split([], Classes(tuple(map(names.__getitem__, ids)), ids)), {k: i for i, k in enumerate(ids)}

        records: dict[str, Record] = {}
        for i, image in enumerate(contents["images"]):
            place = f"images[{i}]"
            if id_key(image["id"]) in records:
                raise ValueError(f"the id {image['id']} is used twice")
            if not isinstance(image["id"], int | float | str):
                raise ValueError(f"the id must be a number or text, not {image['id']}")
            size = {key: round(float(image[key])) for key in ("height", "width") if image.get(key)}
            record: Record = {"image_id": image["id"], "file_name": str(image["file_name"]), "annotations": []}
            records[id_key(image["id"])] = record | size

        for i, annotation in enumerate(contents.get("annotations") or []):
            place = f"annotations[{i}]"
            if (owner := records.get(id_key(annotation["image_id"]))) is None:
                split.problems.note("boxes of unlisted images, left out", place)
            else:
                _add_annotation(annotation, owner, index_of)
    except KeyError as error:
        raise UserError(f"{path}: {place} has no {error}.") from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UserError(f"{path}: {place}: {error}.") from error
    split.records = list(records.values())
    return split


def _name(category: dict[str, Any]) -> str:
    name = category.get("name")
    return ("" if name is None else str(name).strip()) or str(category_id(category["id"]))


def _add_annotation(annotation: dict[str, Any], record: Record, index_of: dict[CategoryId, int]) -> None:
    box, category = _box(annotation), annotation["category_id"]
    index = index_of.get(category if type(category) is int else category_id(category))
    crowd, ignore = int(annotation.get("iscrowd") or 0), int(annotation.get("ignore") or 0)
    if crowd or ignore:
        record.setdefault("ignored_regions", []).append(box)
    if index is None:
        if crowd or ignore:
            return  # VisDrone's regions, converted to COCO, have a category that is not listed.
        raise ValueError(f"category_id {category} is not among the categories")
    area = float(annotation.get("area") or max(box[2], 0) * max(box[3], 0))
    record["annotations"].append(make_annotation(box, index, area=area, iscrowd=crowd, ignore=ignore))


def _box(annotation: dict[str, Any]) -> list[float]:
    if not annotation.get("bbox") and isinstance(polygons := annotation.get("segmentation"), list) and any(polygons):
        points = [float(value) for polygon in polygons for value in polygon]
        box = enclosing_box(points[::2], points[1::2])
    else:
        box = list(map(float, annotation["bbox"] or []))
    if len(box) != 4 or not math.isfinite(sum(box)):
        raise ValueError(f"bbox must be four numbers (x, y, width, height), not {annotation.get('bbox')}")
    attributes = annotation.get("attributes")
    if isinstance(attributes, dict) and isinstance(degrees := attributes.get("rotation"), int | float) and degrees:
        return around_turned(box, degrees)
    return box
