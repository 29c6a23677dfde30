"""Which detections are right and which objects are missed, at IoU 0.5: what the evaluation's pictures show."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..data.datasets.records import Record
from ..structures.detections import Detections, Truth, box_iou
from .coco_core import CocoCore
from .protocols import Protocol
from .scoring import without_regions

THRESHOLD = 0.3  # Prediction's default.


@dataclass
class Diagnosis:
    """All but `curves` are for the detections that reach THRESHOLD."""

    hits: Detections
    false: Detections
    missed: Truth
    confusion: np.ndarray  # (true class, predicted class), with a last row and column for none
    curves: dict[int, tuple[np.ndarray, np.ndarray]]  # Recall and precision, for each class that has objects.


def diagnose(records: Sequence[Record], detections: Detections, num_classes: int, protocol: Protocol) -> Diagnosis:
    truth = Truth.from_records(records)
    if protocol.regions is not None:
        truth, detections = without_regions(records, truth, detections, protocol)
    matches = CocoCore(truth, detections, len(records), num_classes).matches(protocol.caps[-1])
    order = np.argsort(-detections.scores[matches.detections], kind="stable")
    detections, objects = detections[matches.detections[order]], matches.objects[order]

    curves = {}
    for k, count in enumerate(np.bincount(truth.classes[~truth.crowd], minlength=num_classes)):
        if count:
            places = np.flatnonzero(objects[detections.classes == k] >= 0)
            true = np.arange(1, len(places) + 1)
            curves[k] = true / count, np.maximum.accumulate((true / (places + 1))[::-1])[::-1]

    confident = detections.scores >= THRESHOLD
    hits, false = detections[confident & (objects >= 0)], detections[confident & (objects < 0)]
    missed = truth[~truth.crowd & ~np.isin(np.arange(len(truth)), objects[confident])]
    return Diagnosis(hits, false, missed, _confusion(hits, false, missed, len(records), num_classes), curves)


def _confusion(hits: Detections, false: Detections, missed: Truth, num_images: int, none: int) -> np.ndarray:
    """A false detection on a missed object took it for another class."""
    confusion = np.diag(np.bincount(hits.classes, minlength=none + 1))
    for objects, found in zip(missed.by_image(num_images), false.by_image(num_images), strict=True):
        overlap = box_iou(objects.boxes[:, None], found.boxes)
        overlap *= (overlap >= 0.5) & (objects.classes[:, None] != found.classes)
        i, j = linear_sum_assignment(overlap, maximize=True)
        i, j = i[overlap[i, j] > 0], j[overlap[i, j] > 0]
        np.add.at(confusion, (objects.classes[i], found.classes[j]), 1)
        confusion[:, none] += np.bincount(np.delete(objects.classes, i), minlength=none + 1)
        confusion[none] += np.bincount(np.delete(found.classes, j), minlength=none + 1)
    return confusion
