"""COCO annotation files. Detectron2's own reader stops at, or silently drops, much that real exports contain."""

import math
from pathlib import Path
from typing import Any

from detectron2.structures import BoxMode

from ....errors import UserError
from ....structures.classes import CategoryId, Classes, id_order, typed_name
from ..records import Record, Split, are_shares, around_turned, enclosing_box, make_annotation
from .meaning import first_with_corners

_BOX_MODES = {
    key: mode
    for mode in (BoxMode.XYXY_ABS, BoxMode.XYWH_ABS, BoxMode.XYWHA_ABS)
    for key in (mode.name, mode.name.removesuffix("_ABS"), str(mode.value))
}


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
    _check_meaning(split.records, path)
    return split


def _name(category: dict[str, Any]) -> str:
    name = category.get("name")
    return ("" if name is None else typed_name(str(name))) or str(category_id(category["id"]))


def _add_annotation(annotation: dict[str, Any], record: Record, index_of: dict[CategoryId, int]) -> None:
    box, category = read_box(annotation), annotation["category_id"]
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


def read_box(entry: dict[str, Any]) -> list[float]:
    """The upright (x, y, w, h) of an annotation or a detection."""
    if not entry.get("bbox") and isinstance(polygons := entry.get("segmentation"), list) and any(polygons):
        points = [float(value) for polygon in polygons for value in polygon]
        mode, box = BoxMode.XYWH_ABS, enclosing_box(points[::2], points[1::2])
    else:
        mode, box = _box_mode(entry), list(map(float, entry["bbox"])) if isinstance(entry["bbox"], list) else []
    if len(box) != (5 if mode == BoxMode.XYWHA_ABS else 4) or not math.isfinite(sum(box)):
        expected = "five numbers" if mode == BoxMode.XYWHA_ABS else "four numbers (x, y, width, height)"
        raise ValueError(f"bbox must be {expected}, not {entry.get('bbox')}")

    attributes = entry.get("attributes")
    degrees = float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
    if mode == BoxMode.XYXY_ABS:
        box = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
    elif mode == BoxMode.XYWHA_ABS:
        box, degrees = [box[0] - box[2] / 2, box[1] - box[3] / 2, box[2], box[3]], box[4]
    return around_turned(box, degrees) if degrees else box


def _box_mode(entry: dict[str, Any]) -> BoxMode:
    """Detectron2's dataset dicts, saved as JSON, give it by number or by name."""
    if (mode := entry.get("bbox_mode", entry.get("bbox_format"))) is None:
        return BoxMode.XYWH_ABS
    if (key := id_key(mode).upper().removeprefix("BOXMODE.")) not in _BOX_MODES:
        raise ValueError(f"bbox_mode must be 0 (XYXY_ABS), 1 (XYWH_ABS) or 4 (XYWHA_ABS), not {mode}")
    return _BOX_MODES[key]


def _check_meaning(records: list[Record], path: Path) -> None:
    """Refuses boxes that are evidently not (x, y, w, h) in pixels."""
    for record in records:
        if are_shares([annotation["bbox"] for annotation in record["annotations"]]):
            raise UserError(f"{path}: the boxes of {record['file_name']} are shares of its size. COCO's are in pixels.")

    if first_with_corners(records) is not None:
        raise UserError(
            f"{path}: its boxes leave their images or do not have their listed area, and all would fit as two corners. "
            'COCO\'s bbox is x, y, width and height. Convert them, or give each annotation "bbox_mode": 0.'
        )
