"""The matching and curves of VisDrone's MATLAB toolkit, which no library has."""

from collections.abc import Sequence

import numpy as np

from ..structures.detections import Detections
from .coco_core import IOU_THRESHOLDS, Curves
from .truth import Truth, box_intersection, box_iou

_FALSE, _TRUE, _IGNORED = 0, 1, 2


def toolkit_curves(
    truth: Truth, detections: Detections, num_images: int, num_classes: int, caps: Sequence[int]
) -> Curves:
    """Detections must be in their file's order: a cap keeps an image's first rows, whatever their class or score."""
    objects = np.bincount(truth.classes, minlength=num_classes)  # The toolkit counts ignored ones too.
    precision = np.full((len(IOU_THRESHOLDS), num_classes, 1), np.nan)
    recall = np.full((len(IOU_THRESHOLDS), num_classes, 1, len(caps)), np.nan)
    truth_by_image, found_by_image = truth.by_image(num_images), detections.by_image(num_images)
    for i, cap in enumerate(caps):
        kept = [found[:cap] for found in found_by_image]
        outcomes = np.concatenate([_match(*pair) for pair in zip(truth_by_image, kept, strict=True)])
        pooled = Detections.join(kept)
        order = np.argsort(-pooled.scores, kind="stable")
        for k in np.flatnonzero(objects):
            precision[:, k, 0], recall[:, k, 0, i] = _area_and_recall(
                outcomes[order[pooled.classes[order] == k]], objects[k]
            )

    # The toolkit's mean over classes weights each by the number of images that contain it.
    images_with_class = np.bincount(
        np.unique(truth.images * num_classes + truth.classes) % num_classes, minlength=num_classes
    )
    return Curves(precision, recall, class_weights=images_with_class)


def _match(truth: Truth, found: Detections) -> np.ndarray:
    """The outcome (detections, thresholds) of each detection of one image."""
    same_class = found.classes[:, None] == truth.classes
    areas = found.boxes[:, 2:].prod(1, keepdims=True).clip(min=1e-12)
    inside = box_intersection(found.boxes[:, None], truth.boxes) / areas
    on_ignored = (inside * (same_class & truth.ignored)).max(1, initial=0)
    outcomes = np.where(on_ignored[:, None] >= IOU_THRESHOLDS, _IGNORED, _FALSE)

    # Reversed, so that the later of two equal objects wins.
    overlaps = (box_iou(found.boxes[:, None], truth.boxes) * (same_class & ~truth.ignored))[:, ::-1]
    unmatched = np.ones((len(IOU_THRESHOLDS), len(truth)), bool)
    order = np.argsort(-found.scores, kind="stable")
    for row in order[overlaps.max(1, initial=0)[order] >= IOU_THRESHOLDS[0]]:
        ious = overlaps[row] * unmatched
        hit = ious.max(1) >= IOU_THRESHOLDS
        unmatched[hit, ious.argmax(1)[hit]] = False
        outcomes[row, hit] = _TRUE
    return outcomes


def _area_and_recall(outcomes: np.ndarray, objects: int) -> tuple[np.ndarray, np.ndarray]:
    """For each threshold, the area under the whole interpolated curve as in Pascal VOC, and the last recall."""
    hit = outcomes == _TRUE
    true, false = hit.cumsum(0), (outcomes == _FALSE).cumsum(0)
    interpolated = np.maximum.accumulate((true / np.maximum(true + false, 1))[::-1])[::-1]
    return (interpolated * hit).sum(0) / objects, hit.sum(0) / objects
