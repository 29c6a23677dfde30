import math
from pathlib import Path

import pytest
import torch
from detectron2.structures import Boxes, BoxMode, Instances

from dome_detr_d2.data.datasets.catalog import register
from dome_detr_d2.data.datasets.formats.coco import parse_coco
from dome_detr_d2.evaluation import TinyObjectEvaluator

from ..helpers import read_json

DATA = Path(__file__).parent / "data"


@pytest.fixture
def evaluator(tmp_path):
    split = parse_coco(read_json(DATA / "aitod_gt.json"), DATA)
    register("stored_aitod", split.records.copy, split.classes)
    return TinyObjectEvaluator(dataset_name="stored_aitod", output_dir=str(tmp_path))


def feed(evaluator, detections):
    for image_id in sorted({found["image_id"] for found in detections}, reverse=True):
        own = [found for found in detections if found["image_id"] == image_id]
        corners = BoxMode.convert(torch.tensor([found["bbox"] for found in own]), BoxMode.XYWH_ABS, BoxMode.XYXY_ABS)
        instances = Instances(
            (800, 800),
            pred_boxes=Boxes(corners),
            scores=torch.tensor([found["score"] for found in own]),
            pred_classes=torch.tensor([found["category_id"] for found in own]),
        )
        evaluator.process([{"image_id": image_id}], [{"instances": instances}])


def test_the_evaluator_gives_the_benchmarks_own_figures(evaluator, tmp_path):
    detections, expected = read_json(DATA / "aitod_dt.json"), read_json(DATA / "aitod_expected.json")
    feed(evaluator, detections)
    percent = evaluator.evaluate()["bbox"]

    scores = read_json(tmp_path / "scores.json")
    assert scores["metrics"] == pytest.approx(expected["metrics"], abs=1e-9)
    for name, row in expected["per_class"].items():
        assert {key: scores["per_class"][name][key] for key in row} == pytest.approx(row, abs=1e-9)
    assert percent["APvt"] == pytest.approx(100 * expected["metrics"]["APvt"])
    assert not any(map(math.isnan, percent.values()))
    assert read_json(tmp_path / "coco_instances_results.json") == sorted(
        detections, key=lambda found: found["image_id"]
    )


def test_no_detections_score_zero(evaluator):
    scores = evaluator.evaluate()["bbox"]
    assert (scores["AP"], scores["AR1500"], scores["oLRP"]) == (0, 0, 100)
