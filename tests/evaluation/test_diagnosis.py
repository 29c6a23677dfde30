import numpy as np
from PIL import Image

from dome_detr_d2.data.datasets.records import make_annotation
from dome_detr_d2.evaluation.diagnosis import diagnose
from dome_detr_d2.evaluation.protocols import PROTOCOLS
from dome_detr_d2.io.bands import AS_IT_IS
from dome_detr_d2.structures.detections import Detections
from dome_detr_d2.visualization.evaluation import worst_images


def test_hits_false_detections_misses_and_confusion(tmp_path):
    Image.new("RGB", (1000, 40)).save(path := tmp_path / "a.png")
    objects = [make_annotation([x, 10, 10, 10], k) for x, k in [(10, 0), (30, 0), (50, 1), (70, 1)]]
    records = [{"file_name": path, "annotations": []}, {"file_name": path, "annotations": objects}]
    # Right; on nothing; the wrong class; right but faint.
    x, classes, scores = np.array([10, 90, 50, 30]), np.zeros(4, int), np.array([0.9, 0.8, 0.7, 0.1])
    detections = Detections(np.ones(4, int), classes, np.column_stack([x, np.full((4, 3), 10)]).astype(float), scores)

    diagnosis = diagnose(records, detections, 2, PROTOCOLS["aitod"])

    assert diagnosis.confusion.tolist() == [[1, 0, 1], [1, 0, 1], [1, 0, 0]]
    np.testing.assert_allclose(diagnosis.curves[0], [[0.5, 1], [1, 0.5]])
    top_edge = next(worst_images(diagnosis, records, AS_IT_IS))[9]
    assert ["RGB"[top_edge[x].argmax()] for x in (15, 35, 75, 95)] == ["G", "B", "B", "R"]


def test_a_run_leaves_its_pictures(trained):
    charts = ["precision_recall", "ap_by_scale", "confusion", "windows_and_queries"]
    for name in ["curves.png", "inference/pictures/worst_8.jpg", *(f"inference/pictures/{x}.png" for x in charts)]:
        assert np.asarray(Image.open(trained / name)).std() > 10
