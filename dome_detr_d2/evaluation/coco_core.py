"""COCO's matching and curves, computed by hotcoco."""

from collections.abc import Sequence
from dataclasses import dataclass

import hotcoco
import numpy as np

from .protocols import ANY_AREA
from .tables import Detections, Truth

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


@dataclass
class Curves:
    """NaN where a class has no objects of a scale."""

    precision: np.ndarray  # (thresholds, classes, scales), averaged over recall, at the last cap
    recall: np.ndarray  # (thresholds, classes, scales, caps)
    class_weights: np.ndarray | None = None  # For the mean over classes, if they do not count equally.


@dataclass
class Matches:
    """The detections that count at IoU 0.5, and the object that each found."""

    detections: np.ndarray  # Rows of the detections, by image and then by falling score.
    objects: np.ndarray  # Rows of the truth; -1 for a false positive.


class CocoCore:
    def __init__(self, truth: Truth, detections: Detections, num_images: int, num_classes: int) -> None:
        self._truth = hotcoco.COCO.from_arrays(
            [{"id": i} for i in range(num_images)],
            [{"id": i, "name": str(i)} for i in range(num_classes)],
            truth.images,
            truth.classes,
            truth.boxes,
            area=truth.areas,
            iscrowd=truth.crowd,
        )
        rows = np.column_stack([detections.images, detections.boxes, detections.scores, detections.classes])
        self._detections = self._truth.load_res(rows)

    def curves(self, scales: Sequence[tuple[float, float]], caps: Sequence[int]) -> Curves:
        evaluation = self._evaluate(IOU_THRESHOLDS.tolist(), scales, caps)
        evaluation.accumulate()
        arrays = evaluation.eval
        assert arrays is not None
        # Not `summarize()`, which reports AP at 100 detections whatever the caps are.
        precision, recall = arrays["precision"][..., -1].mean(1), arrays["recall"]
        return Curves(np.where(precision < 0, np.nan, precision), np.where(recall < 0, np.nan, recall))

    def matches(self, cap: int) -> Matches:
        # Reading the matches of the full evaluation would take five times the time and memory.
        cells = [cell for cell in self._evaluate([0.5], [ANY_AREA], [cap]).eval_imgs if cell]
        cells.sort(key=lambda cell: cell["image_id"])
        ids = np.array([i for cell in cells for i in cell["dtIds"]], dtype=int)
        found = np.array([i for cell in cells for i in cell["dtMatches"][0]], dtype=int)
        counts = ~np.array([i for cell in cells for i in cell["dtIgnore"][0]], dtype=bool)
        return Matches(ids[counts] - 1, found[counts] - 1)  # An id is its row + 1.

    def _evaluate(
        self, thresholds: list[float], scales: Sequence[tuple[float, float]], caps: Sequence[int]
    ) -> hotcoco.COCOeval:
        evaluation = hotcoco.COCOeval(self._truth, self._detections, "bbox")
        settings = evaluation.params
        settings.iou_thrs = thresholds
        settings.area_rng = [list(scale) for scale in scales]
        settings.area_rng_lbl = [str(scale) for scale in scales]
        settings.max_dets = list(caps)
        evaluation.params = settings
        evaluation.evaluate()
        return evaluation
