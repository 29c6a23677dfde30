"""What every reader gives: Detectron2's dataset dicts, their classes, and an account of what was wrong."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from detectron2.structures import BoxMode

from ...structures.classes import Classes

Record = dict[str, Any]  # One image, as a Detectron2 dataset dict.


def make_annotation(box: Sequence[float], category: object, **more: object) -> dict[str, Any]:
    """`box` is (x, y, w, h) in pixels."""
    return {"bbox": box, "bbox_mode": BoxMode.XYWH_ABS, "category_id": category, **more}


def is_trained_on(annotation: dict[str, Any]) -> bool:
    return not (annotation.get("iscrowd") or annotation.get("ignore"))


def objects_of(record: Record) -> list[dict[str, Any]]:
    """The annotations to train on."""
    return list(filter(is_trained_on, record.get("annotations", [])))


def box_array(annotations: Sequence[dict[str, Any]]) -> np.ndarray:
    """(N, 4) as (x, y, w, h). `BoxMode.convert` on each annotation would cost more than decoding the image."""
    boxes = np.array([item["bbox"] for item in annotations], dtype=np.float64).reshape(-1, 4)
    as_corners = np.array([item["bbox_mode"] == BoxMode.XYXY_ABS for item in annotations], dtype=bool)
    boxes[as_corners, 2:] -= boxes[as_corners, :2]
    return boxes


def enclosing_box(xs: Sequence[float], ys: Sequence[float]) -> list[float]:
    left, top = min(xs), min(ys)
    return [left, top, max(xs) - left, max(ys) - top]


def around_turned(box: Sequence[float], degrees: float) -> list[float]:
    """The upright box around (x, y, w, h) turned about its centre. CVAT gives a box as it was before the turn."""
    (x, y, w, h), cos, sin = box, abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across, down = w * cos + h * sin, w * sin + h * cos
    return [x + (w - across) / 2, y + (h - down) / 2, across, down]


def are_shares(boxes: Sequence[Sequence[float]] | np.ndarray) -> bool:
    """Whether boxes that should be in pixels look normalised: all their numbers are at most 1."""
    within = all(0 <= value <= 1 for box in boxes for value in box[2:]) and all(max(box[:2]) <= 1 for box in boxes)
    return within and any(0 < box[2] < 1 and 0 < box[3] < 1 for box in boxes)


@dataclass
class Problems:
    """Counts what was left out or repaired, by reason, with the first case of each."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def note(self, reason: str, example: object, count: int = 1) -> None:
        if count:
            self.counts[reason] += count
            self.examples.setdefault(reason, str(example))

    def include(self, other: "Problems") -> None:
        for reason, count in other.counts.items():
            self.note(reason, other.examples[reason], count)

    def lines(self) -> list[str]:
        return [describe_problem(**problem) for problem in self.listed()]

    def listed(self) -> list[dict[str, Any]]:
        return [{"reason": reason, "count": n, "first": self.examples[reason]} for reason, n in self.counts.items()]


def describe_problem(reason: str, count: int, first: str) -> str:
    return f"{count} {reason} (first: {first})"


@dataclass
class Split:
    """One annotation file, or the label files of one part of a dataset."""

    records: list[Record]
    classes: Classes
    problems: Problems = field(default_factory=Problems)

    def class_counts(self) -> Counter[int]:
        return Counter(annotation["category_id"] for record in self.records for annotation in record["annotations"])

    def renumber(self, classes: Classes) -> None:
        """Makes every `category_id` an index into `classes`, which must name all the classes in use."""
        index = self.classes.find_in(classes)
        for record in self.records:
            for annotation in record["annotations"]:
                annotation["category_id"] = index[annotation["category_id"]]
        self.classes = classes
