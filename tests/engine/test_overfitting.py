"""The warning at the end of a run."""

import pytest

from dome_detr_d2 import load_model
from dome_detr_d2.data.datasets.folder import read_folder
from dome_detr_d2.engine import overfitting

from ..helpers import read_json


def test_a_models_score_on_a_sample_of_images_is_the_evaluations(trained, scenes):
    dataset, expected = read_folder(scenes), read_json(trained / "inference/scores.json")["metrics"]["AP50"]
    own = overfitting.training_ap50(
        load_model(trained / "model_final.pth"), dataset.splits["val"].records, dataset.classes
    )
    assert 100 * expected > 5 and own == pytest.approx(100 * expected, abs=1.5)  # It leaves empty images out.


@pytest.mark.parametrize(
    ("crops", "validation", "warning"),
    [
        (80_000, 60, "AP50 is 95 on a sample of the training images and 60 on the validation images"),
        (80_000, 79, None),
        (800, 10, None),
        (80_000, None, "200 objects are easily learnt by heart"),
    ],
)
def test_a_long_run_that_does_far_better_on_its_own_images_is_warned_of(monkeypatch, crops, validation, warning):
    monkeypatch.setattr(overfitting, "training_ap50", lambda *_: 95)
    monkeypatch.setattr(overfitting.logger, "warning", (warnings := []).append)
    overfitting.warn_of_overfitting(None, [{"annotations": [{}] * 10}] * 20, None, crops, validation)
    assert [warning in line for line in warnings] == [True] * bool(warning)
