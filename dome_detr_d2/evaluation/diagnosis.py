"""True positives, false positives and missed objects at IoU 0.5, for the evaluation's pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..data.datasets.records import Record
from ..structures.detections import Detections
from .coco_core import CocoCore
from .protocols import Protocol
from .regions import without_regions
from .truth import Truth, box_iou

THRESHOLD = 0.3  # The default score threshold of prediction.


@dataclass
class Diagnosis:
    """All but `curves` are for the detections that reach THRESHOLD."""

    hits: Detections
    false: Detections
    missed: Truth
    confusion: np.ndarray  # (true class, predicted class), with a last row and column for none
    curves: dict[int, tuple[np.ndarray, np.ndarray]]  # Recall and precision, for each class that has objects.


def diagnose(records: Sequence[Record], detections: Detections, num_classes: int, protocol: Protocol) -> Diagnosis:
    truth, detections = without_regions(records, Truth.from_records(records), detections, protocol)
    matches = CocoCore(truth, detections, len(records), num_classes).matches(protocol.caps[-1])
    order = np.argsort(-detections.scores[matches.detections], kind="stable")
    detections, objects = detections[matches.detections[order]], matches.objects[order]

    curves = {}
    for k, count in enumerate(np.bincount(truth.classes[~truth.crowd], minlength=num_classes)):
        if count:
            ranks = np.flatnonzero(objects[detections.classes == k] >= 0)
            true = np.arange(1, len(ranks) + 1)
            curves[k] = true / count, np.maximum.accumulate((true / (ranks + 1))[::-1])[::-1]

    confident = detections.scores >= THRESHOLD
    hits, false = detections[confident & (objects >= 0)], detections[confident & (objects < 0)]
    missed = truth[~truth.crowd & ~np.isin(np.arange(len(truth)), objects[confident])]
    return Diagnosis(hits, false, missed, _confusion(hits, false, missed, len(records), num_classes), curves)


def _confusion(hits: Detections, false: Detections, missed: Truth, num_images: int, none: int) -> np.ndarray:
    """A false positive that overlaps a missed object of another class counts as a confusion of the two classes."""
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
