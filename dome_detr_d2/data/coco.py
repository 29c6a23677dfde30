"""COCO annotation files. Detectron2's own reader stops at, or silently drops, much that real exports contain."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.structures import BoxMode

from ..errors import UserError
from .classes import Classes

Record = dict[str, Any]  # One image, as a Detectron2 dataset dict.


@dataclass
class Split:
    """One annotation file or folder. `problems` counts what was left out or repaired, by reason."""

    records: list[Record]
    classes: Classes
    problems: Counter[str]

    def used_classes(self) -> set[int]:
        return {annotation["category_id"] for record in self.records for annotation in record["annotations"]}

    def renumber(self, classes: Classes) -> None:
        """Makes every `category_id` an index into `classes`, which must name all the classes in use."""
        index = self.classes.find_in(classes)
        for record in self.records:
            for annotation in record["annotations"]:
                annotation["category_id"] = index[annotation["category_id"]]
        self.classes = classes


def id_key(image_id: object) -> str:
    """What image ids are compared by. Tools write the same one as 7, 7.0 and "7"."""
    return str(image_id).removesuffix(".0")


def parse_coco(contents: Any, path: Path) -> Split:
    """The dataset dicts of a COCO file's contents, with each `file_name` as the file gives it."""
    if not (isinstance(contents, dict) and "images" in contents and "categories" in contents):
        raise UserError(f"{path} is not a COCO annotation file: it needs 'images' and 'categories'.")
    problems: Counter[str] = Counter()
    place = "categories"
    try:
        categories = sorted((int(category["id"]), str(category["name"])) for category in contents["categories"])
        classes = Classes(tuple(name for _, name in categories), tuple(category for category, _ in categories))
        index_of = {category: i for i, category in enumerate(classes.ids)}
        if len(index_of) < len(classes):
            raise ValueError("two categories have the same id")

        records: dict[str, Record] = {}
        for i, image in enumerate(contents["images"]):
            place = f"images[{i}]"
            if id_key(image["id"]) in records:
                raise ValueError(f"the id {image['id']} is used twice")
            record = {"image_id": image["id"], "file_name": str(image["file_name"]), "annotations": []}
            records[id_key(image["id"])] = record | {
                key: int(image[key]) for key in ("height", "width") if image.get(key)
            }

        for i, annotation in enumerate(contents.get("annotations") or []):
            place = f"annotations[{i}]"
            if (owner := records.get(id_key(annotation["image_id"]))) is None:
                problems["boxes of unlisted images, left out"] += 1
            else:
                _add_annotation(annotation, owner, index_of)
    except KeyError as error:
        raise UserError(f"{path}: {place} has no {error}.") from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UserError(f"{path}: {place}: {error}.") from error
    return Split(list(records.values()), classes, problems)


def _add_annotation(annotation: dict[str, Any], record: Record, index_of: dict[int, int]) -> None:
    box = [float(value) for value in annotation["bbox"]]
    if len(box) != 4 or not math.isfinite(sum(box)):
        raise ValueError(f"bbox must be four numbers (x, y, width, height), not {annotation['bbox']}")
    category = int(annotation["category_id"])
    crowd, ignore = (int(annotation.get(key) or 0) for key in ("iscrowd", "ignore"))
    if crowd or ignore:
        record.setdefault("ignored_regions", []).append(box)
    if category not in index_of:
        if crowd or ignore:
            return  # VisDrone's regions, converted to COCO, have a category that is not listed.
        raise ValueError(f"category_id {category} is not among the categories")
    parsed = {
        "bbox": box,
        "bbox_mode": BoxMode.XYWH_ABS,
        "category_id": index_of[category],
        "area": float(annotation.get("area") or max(box[2], 0) * max(box[3], 0)),
        "iscrowd": crowd,
        "ignore": ignore,
    }
    record["annotations"].append(parsed)
