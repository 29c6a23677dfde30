"""Files written by earlier releases must keep opening. Never regenerate one: add a file for each new version."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from dome_detr_d2 import Predictor
from dome_detr_d2.cli import main

from ..helpers import PAPER_RECIPE, load, read_json, train_arguments

DATA = Path(__file__).parent / "data"

# What the files were trained with: N, made as small as it goes. The backbone's widths come from the checkpoint.
TINY = [
    *["model.width=8", "model.decoder.heads=2", "model.decoder.feedforward=8", "model.decoder.num_layers=1"],
    "model.neck.fusion.hidden=4",
]


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_gives_the_detections_that_it_gave_when_it_was_written(version, device):
    predictor = Predictor(DATA / f"format_{version}.pth", score_threshold=0, device=device)
    found, expected = predictor(DATA / "scene.png")[:5], read_json(DATA / f"format_{version}.json")
    assert predictor.class_names == ["person", "car", "truck", "tank"]
    assert found.pred_classes.tolist() == expected["classes"]
    assert found.scores.tolist() == pytest.approx(expected["scores"], abs=1e-4)
    np.testing.assert_allclose(found.pred_boxes.tensor, expected["boxes"], atol=0.05)


@pytest.mark.parametrize(("version", "settings"), [(1, []), (2, ["dataset.bands=[3,2,1]", "dataset.levels=[0,4095]"])])
def test_each_format_resumes(scenes, tmp_path, version, settings, device):
    shutil.copy(DATA / f"format_{version}.pth", tmp_path / "model_final.pth")
    assert main(train_arguments(scenes, tmp_path, *TINY, *settings, "train.max_iter=151", flags=["--resume"])) == 0
    assert load(tmp_path / "model_final.pth")["training"]["average_updates"] == 151
    assert "absolute" not in (tmp_path / "log.txt").read_text()  # Which would be a warning that it differs.


def test_a_resumed_step_does_not_depend_on_how_the_moments_lie_in_memory(scenes, tmp_path, device):
    results = []
    for layout in (torch.contiguous_format, torch.channels_last):
        contents = load(DATA / "format_1.pth")
        for own in contents["training"]["optimizer"]["state"].values():
            own.update({key: x.contiguous(memory_format=layout) for key, x in own.items() if x.ndim == 4})
        (output := tmp_path / str(layout)).mkdir()
        torch.save(contents, output / "model_final.pth")
        settings = [*TINY, "train.max_iter=151", "dataset.eval=null", "train.precision=float32"]
        assert main(train_arguments(scenes, output, *settings, config=PAPER_RECIPE, flags=["--resume"])) == 0
        assert "afresh" not in (output / "log.txt").read_text()
        results.append(load(output / "model_final.pth")["training"]["model"])
    tolerance = 0 if device == "cpu" else 1e-5  # A GPU sums in any order.
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)
