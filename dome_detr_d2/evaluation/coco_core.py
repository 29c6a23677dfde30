"""COCO's matching and curves, computed by hotcoco."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import hotcoco
import numpy as np

from ..structures.detections import Detections
from .protocols import ANY_AREA
from .truth import Truth

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_IMAGES_AT_ONCE, _PAIRS_AT_ONCE = 500, 50_000_000
_ANNOTATION_KEYS = ("id", "image_id", "category_id", "bbox", "area", "iscrowd")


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
    """Runs COCOeval on chunks of images: hotcoco needs 400 bytes a detection, and 8 a pair with an object."""

    def __init__(self, truth: Truth, detections: Detections, num_images: int, num_classes: int) -> None:
        self._truth = truth
        self._detections = detections
        self._num_images = num_images
        self._categories = [{"id": k, "name": str(k)} for k in range(num_classes)]

    def curves(self, scales: Sequence[tuple[float, float]], caps: Sequence[int]) -> Curves:
        stream = hotcoco.StreamingEval(self._categories, params=_params(IOU_THRESHOLDS.tolist(), scales, caps))
        for images, annotations, rows in self._chunks(caps[-1]):
            stream.update(images, annotations, self._as_array(rows))
        evaluation = stream.finalize()
        evaluation.accumulate()
        arrays = evaluation.eval
        assert arrays is not None
        # Not `summarize()`, which reports AP at 100 detections whatever the caps are.
        precision, recall = arrays["precision"][..., -1].mean(1), arrays["recall"]
        return Curves(np.where(precision < 0, np.nan, precision), np.where(recall < 0, np.nan, recall))

    def matches(self, cap: int) -> Matches:
        detections, objects = [], []
        for images, annotations, rows in self._chunks(cap):
            truth = hotcoco.COCO({"images": images, "annotations": annotations, "categories": self._categories})
            evaluation = hotcoco.COCOeval(truth, truth.load_res(self._as_array(rows)), "bbox")
            # Reading the matches at every threshold and scale would take five times as long.
            evaluation.params = _params([0.5], [ANY_AREA], [cap])
            evaluation.evaluate()
            cells = sorted(filter(None, evaluation.eval_imgs), key=lambda cell: cell["image_id"])
            ids = np.array([i for cell in cells for i in cell["dtIds"]], dtype=int)
            found = np.array([i for cell in cells for i in cell["dtMatches"][0]], dtype=int)
            counts = ~np.array([i for cell in cells for i in cell["dtIgnore"][0]], dtype=bool)
            detections.append(rows[ids[counts] - 1])  # An id is its row + 1.
            objects.append(found[counts] - 1)
        return Matches(np.concatenate(detections), np.concatenate(objects))

    def _chunks(self, cap: int) -> Iterator[tuple[list[dict], list[dict], np.ndarray]]:
        """COCO's images and annotations, and the rows of their detections."""
        truth = self._truth
        objects, found = (np.bincount(x.images, minlength=self._num_images) for x in (truth, self._detections))
        load = np.cumsum(1 / _IMAGES_AT_ONCE + objects * found / _PAIRS_AT_ONCE).astype(int)
        for start, stop in pairwise([*np.unique(load, return_index=True)[1].tolist(), self._num_images]):
            own, rows = (np.flatnonzero((start <= x.images) & (x.images < stop)) for x in (truth, self._detections))
            columns = own + 1, *(x[own] for x in (truth.images, truth.classes, truth.boxes, truth.areas, truth.crowd))
            values = zip(*(column.tolist() for column in columns), strict=True)
            annotations = [dict(zip(_ANNOTATION_KEYS, row, strict=True)) for row in values]
            yield [{"id": i} for i in range(start, stop)], annotations, self._within_cap(rows, cap)

    def _within_cap(self, rows: np.ndarray, cap: int) -> np.ndarray:
        """The best `cap` rows of each image and class. hotcoco computes IoUs for all rows, which can take gigabytes."""
        found = self._detections
        group = found.images[rows] * len(self._categories) + found.classes[rows]
        if len(rows) == 0 or np.unique(group, return_counts=True)[1].max() <= cap:
            return rows
        order = np.lexsort((-found.scores[rows], group))
        rank = np.arange(len(rows)) - np.searchsorted(group[order], group[order])
        return np.sort(rows[order[rank < cap]])

    def _as_array(self, rows: np.ndarray) -> np.ndarray:
        found = self._detections[rows]
        return np.column_stack([found.images, found.boxes, found.scores, found.classes])


def _params(thresholds: list[float], scales: Sequence[tuple[float, float]], caps: Sequence[int]) -> hotcoco.Params:
    params = hotcoco.Params("bbox")
    params.iou_thrs = thresholds
    params.area_rng = [list(scale) for scale in scales]
    params.area_rng_lbl = [str(scale) for scale in scales]
    params.max_dets = list(caps)
    return params
