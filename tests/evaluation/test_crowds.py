import numpy as np
import pytest

from dome_detr_d2.data.datasets.records import make_annotation
from dome_detr_d2.evaluation import PROTOCOLS, score
from dome_detr_d2.evaluation.protocols import protocol_for
from dome_detr_d2.structures.detections import Detections


def crowd(count):
    """One image, and a perfect detection for each of its objects."""
    boxes = np.array([[12 * (i % 100), 12 * (i // 100), 10, 10] for i in range(count)], dtype=float)
    records = [{"image_id": 1, "annotations": [make_annotation(box, 0) for box in boxes.tolist()]}]
    return records, Detections(np.zeros(count, int), np.zeros(count, int), boxes, np.linspace(0.9, 0.5, count))


def test_own_data_is_scored_as_aitod_until_an_image_has_too_many_objects():
    assert protocol_for(crowd(1500)[0]) == PROTOCOLS["aitod"]
    records, found = crowd(2000)
    scores = score(records, found, ["bird"], protocol_for(records))
    assert (scores.protocol, scores.metrics["AP"], scores.metrics["AR1500"]) == ("aitod-4000", pytest.approx(1), 0.75)
    assert scores.per_class["bird"]["oLRP_threshold"] == 0.5


def test_the_cap_keeps_the_best_detections_wherever_they_stand():
    records, found = crowd(200)
    found.boxes = found.boxes + 5000 * (found.scores[:, None] < 0.7)  # The worse half hits nothing.
    shuffled = found[np.random.default_rng(0).permutation(200)]
    assert score(records, shuffled, ["bird"], PROTOCOLS["coco"]).metrics["AR100"] == 0.5


def test_a_cap_that_hides_objects_gets_a_warning(monkeypatch):
    monkeypatch.setattr("dome_detr_d2.evaluation.scoring.logger.warning", (warnings := []).append)
    for count in (100, 101):
        score(*crowd(count), ["bird"], PROTOCOLS["coco"])
    assert len(warnings) == 1 and "101 objects" in warnings[0]
