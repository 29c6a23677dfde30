"""The ground truth as columns, and the overlap of (x, y, w, h) boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.datasets.records import Record, box_array
from ..structures.detections import BoxTable


@dataclass
class Truth(BoxTable):
    areas: np.ndarray
    crowd: np.ndarray  # `iscrowd` or `difficult`: missing it is no error, and detecting it is no false positive.
    ignored: np.ndarray  # Only VisDrone's toolkit uses this.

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


def box_intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Leading dimensions broadcast."""
    high = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    return (high - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(-1)


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    intersection = box_intersection(a, b)
    return intersection / np.maximum(a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - intersection, 1e-12)
