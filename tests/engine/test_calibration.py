"""The density pass, from its loss to what a trained model skips."""

import math

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances

from dome_detr_d2 import Predictor, load_model
from dome_detr_d2.cli import main
from dome_detr_d2.data.datasets.records import make_annotation
from dome_detr_d2.data.scenes import make_scene
from dome_detr_d2.engine.calibration import choose_threshold, choose_tolerance
from dome_detr_d2.evaluation.coverage import coverage
from dome_detr_d2.modeling import DensityPass
from dome_detr_d2.modeling.structures import Targets

from ..helpers import load, read_json, train_arguments

THRESHOLD = "density_pass.threshold"


def test_the_loss_marks_the_cells_that_a_box_reaches_and_weighs_a_small_one_up():
    network = DensityPass(channels=4)
    torch.nn.init.zeros_(network.head[-1].weight)  # Every logit is then -3.
    objects = Instances((32, 64), gt_boxes=Boxes(torch.tensor([[7.0, 9, 10, 12]])), gt_classes=torch.tensor([0]))
    targets = Targets.from_instances([objects], (32, 64), torch.device("cpu"))
    expected = (16 * math.log1p(math.exp(3)) + 30 * math.log1p(math.exp(-3))) / 32  # It reaches 2 of 32 cells.
    assert network.loss(torch.rand(1, 3, 32, 64), targets).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("common", "rare", "threshold"),
    [
        ([0.0] * 4 + [0.2] * 96, [], 0.1),  # Half of what 19 objects in 20 reach.
        ([0.9] * 100, [0.1, 0.8], 0.05),
        ([0.9] * 100, [], 0.15),
        ([0.0] * 10 + [0.9] * 90, [], 0),
        ([0.9] * 100, [0.001], 0),
        ([0.9] * 49, [], 0),
        ([math.nan] * 100, [], 0),
    ],
)
def test_the_threshold_keeps_every_classs_objects_or_is_zero(common, rare, threshold):
    classes = np.repeat([0, 1], [len(common), len(rare)])
    assert choose_threshold(np.array(common + rare), classes, {0}) == pytest.approx(threshold)
    assert choose_threshold(np.array(common + rare), classes, {0, 2}) == 0


@pytest.mark.parametrize(("errors", "tolerance"), [([], 0.35), ([0.1] * 97 + [2] * 3, 0.35), ([0, -0.8] * 20, 0.8)])
def test_a_pass_that_misjudges_sizes_gets_a_wider_tolerance(errors, tolerance):
    assert choose_tolerance(np.array(errors)) == pytest.approx(tolerance)


def test_the_size_loss_is_each_cells_error_by_its_objects_weight():
    network = DensityPass(channels=4, sizes=True)
    corners = torch.tensor([[7.0, 9, 10, 12], [16, 0, 64, 32]])  # They reach 2 and 24 cells.
    objects = Instances((32, 64), gt_boxes=Boxes(corners), gt_classes=torch.tensor([0, 0]))
    arguments = torch.rand(1, 3, 32, 64), Targets.from_instances([objects], (32, 64), torch.device("cpu"))
    added = network.loss(*arguments, torch.tensor([[-1.0, 2.0]])) - network.loss(*arguments)
    assert added.item() == pytest.approx((16 * 1 + 24 * 2) / 32)


def test_coverage_counts_an_overlap_once_and_the_objects_outside():
    record = {"annotations": [make_annotation(box, 0) for box in ([10, 10, 4, 4], [150, 10, 4, 4], [10, 90, 4, 4])]}
    seen, whole, outside = coverage(record, (120, 200), np.array([[0, 0, 0.4, 0.5], [0.2, 0, 0.5, 0.5]]))
    assert (seen / whole, outside) == (0.25, 2)


def test_a_run_stores_its_threshold_and_reports_what_was_looked_at(trained):
    assert 0 < load(trained / "model_final.pth")["model"][THRESHOLD] <= 0.15
    assert 0 < read_json(trained / "inference/scores.json")["queries"]["looked_at"] <= 1


@pytest.mark.parametrize("exhaustive", [False, True])
def test_what_is_skipped_is_said_shown_and_not_searched(trained, scenes, tmp_path, capsys, device, exhaustive):
    contents = load(trained / "model_final.pth")
    contents["model"][THRESHOLD].fill_(1.1)
    torch.save(contents, blind := tmp_path / "blind.pth")
    predictor = Predictor(blind, score_threshold=0, exhaustive=exhaustive, device=device)
    image = make_scene(0, 200, 300, 10).image
    assert (len(predictor(image)) > 0, predictor.explain(image).looked_at.mean()) == (exhaustive, exhaustive)

    command = ["predict", str(blind), str(scenes / "val/00101.png"), f"--output={tmp_path / 'out'}", "--threshold=0"]
    assert main([*command, "--explain", *["--exhaustive"] * exhaustive]) == 0
    assert bool(read_json(tmp_path / "out/detections.json")) == exhaustive
    assert ("--exhaustive" in "".join(capsys.readouterr())) != exhaustive

    settings = [f"train.init_checkpoint={blind}", f"train.eval_exhaustive={exhaustive}"]
    assert main(train_arguments(scenes, tmp_path, *settings, flags=["--eval-only"])) == 0
    usage = read_json(tmp_path / "inference/scores.json")["queries"]
    assert (usage["looked_at"], usage["objects_outside"] == 0) == (exhaustive, exhaustive)


def test_a_model_can_do_without_a_pass(trained, scenes, tmp_path):
    settings = [f"train.init_checkpoint={trained / 'model_final.pth'}", "model.density_pass=null"]
    assert main(train_arguments(scenes, tmp_path, *settings)) == 0
    assert load_model(tmp_path / "model_final.pth").density_pass is None


def test_weights_that_change_without_validation_lose_the_threshold(trained, scenes, tmp_path):
    settings = [f"train.init_checkpoint={trained / 'model_final.pth'}", "dataset.eval=null"]
    assert main(train_arguments(scenes, tmp_path, *settings)) == 0
    assert load_model(tmp_path / "model_final.pth").density_pass.threshold == 0
