"""Truth and detections as columns. Boxes are (x, y, w, h) in pixels; images and classes are indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from detectron2.structures import Instances

from ..data.datasets.records import Record, box_array


@dataclass
class _Table:
    images: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    def by_image(self, num_images: int) -> list[Self]:
        """Each image's rows, in their order."""
        order = np.argsort(self.images, kind="stable")
        ends = np.searchsorted(self.images[order], np.arange(1, num_images))
        return [self[rows] for rows in np.split(order, ends)]


@dataclass
class Truth(_Table):
    areas: np.ndarray
    crowd: np.ndarray  # Also what is marked difficult: it need not be found, and to find it is no mistake.
    ignored: np.ndarray  # Only VisDrone's toolkit heeds this.

    @classmethod
    def from_records(cls, records: Sequence[Record]) -> "Truth":
        by_image = [record.get("annotations", []) for record in records]
        annotations = [annotation for annotations in by_image for annotation in annotations]
        boxes = box_array(annotations)
        areas = np.array([annotation.get("area", np.nan) for annotation in annotations], dtype=float)
        return cls(
            images=np.repeat(np.arange(len(records)), [len(annotations) for annotations in by_image]),
            classes=np.array([annotation["category_id"] for annotation in annotations], dtype=int),
            boxes=boxes,
            areas=np.where(np.isnan(areas), boxes[:, 2] * boxes[:, 3], areas),
            crowd=np.array([item.get("iscrowd") or item.get("difficult") for item in annotations], dtype=bool),
            ignored=np.array([annotation.get("ignore", 0) for annotation in annotations], dtype=bool),
        )


@dataclass
class Detections(_Table):
    scores: np.ndarray

    @classmethod
    def from_instances(cls, instances: Instances, image: int) -> "Detections":
        """Rounded as results files are written, so that scoring such a file gives the same figures."""
        boxes = instances.pred_boxes.tensor.double().numpy(force=True).round(3)
        boxes[:, 2:] -= boxes[:, :2]
        scores = instances.scores.double().numpy(force=True).round(6)
        return cls(np.full(len(scores), image), instances.pred_classes.numpy(force=True).copy(), boxes.round(3), scores)

    @classmethod
    def join(cls, parts: Sequence["Detections"]) -> "Detections":
        none = cls(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 4)), np.zeros(0))
        return cls(**{name: np.concatenate([vars(part)[name] for part in (none, *parts)]) for name in vars(none)})


def box_intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Leading dimensions broadcast."""
    high = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    return (high - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(-1)


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    intersection = box_intersection(a, b)
    return intersection / np.maximum(a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - intersection, 1e-12)
