"""Optimal Localisation-Recall-Precision error, as AI-TOD's tool computes it. That is not the paper's equation 15."""

import numpy as np

from ..structures.detections import Detections
from .coco_core import Matches
from .truth import Truth, box_iou

LRP_METRICS = ("oLRP", "oLRP_loc", "oLRP_fp", "oLRP_fn")


def optimal_lrp(truth: Truth, detections: Detections, matches: Matches, num_classes: int) -> list[dict[str, float]]:
    """For each class, LRP_METRICS at its best score threshold, and that threshold."""
    scores, classes = detections.scores[matches.detections], detections.classes[matches.detections]
    hit = matches.objects >= 0
    error = np.zeros(len(hit))
    error[hit] = 1 - box_iou(detections.boxes[matches.detections[hit]], truth.boxes[matches.objects[hit]])
    objects = np.bincount(truth.classes[~truth.crowd], minlength=num_classes)
    return [
        _one_class(scores[classes == k], hit[classes == k], error[classes == k], objects[k]) for k in range(num_classes)
    ]


def _one_class(scores: np.ndarray, hit: np.ndarray, error: np.ndarray, objects: int) -> dict[str, float]:
    undefined = dict.fromkeys((*LRP_METRICS, "oLRP_threshold"), np.nan)
    if objects == 0:
        return undefined
    if not hit.any():
        return undefined | {"oLRP": 1.0, "oLRP_fn": 1.0}

    order = np.argsort(-scores, kind="stable")
    true, false, summed_error = hit[order].cumsum(), (~hit[order]).cumsum(), error[order].cumsum()
    missed = objects - true
    lrp = (summed_error / (1 - 0.5) + false + missed) / (true + false + missed)
    best = lrp.argmin()
    return {
        "oLRP": float(lrp[best]),
        "oLRP_loc": float(summed_error[best] / true[best]) if true[best] else np.nan,
        "oLRP_fp": float(false[best] / (best + 1)),
        "oLRP_fn": float(missed[best] / objects),
        "oLRP_threshold": float(scores[order[best]]),
    }
