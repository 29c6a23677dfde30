"""Files written by earlier releases must keep opening. Never regenerate one: add a file for each new version."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import instantiate

from dome_detr_d2 import Predictor, load_model
from dome_detr_d2.checkpoint import describe, read_checkpoint
from dome_detr_d2.cli import main
from dome_detr_d2.config import load_config, resolve

from ..helpers import PAPER_RECIPE, load, read_json, train_arguments

DATA = Path(__file__).parent / "data"

# What the files were trained with: their day's N, as small as it goes. The backbone's widths are the checkpoint's.
TINY = [
    *["model.embed_dim=8", "model.decoder.heads=2", "model.decoder.feedforward=8", "model.decoder.num_layers=1"],
    "model.neck.fusion.hidden=4",
]


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5, 6])
def test_each_format_gives_the_detections_that_it_gave_when_it_was_written(version, device):
    predictor = Predictor(DATA / f"format_{version}.pth", score_threshold=0, device=device)
    found, expected = predictor(DATA / "scene.png")[:5], read_json(DATA / f"format_{version}.json")
    assert predictor.class_names == ["person", "car", "truck", "tank"]
    assert found.pred_classes.tolist() == expected["classes"]
    assert found.scores.tolist() == pytest.approx(expected["scores"], abs=1e-4)
    np.testing.assert_allclose(found.pred_boxes.tensor, expected["boxes"], atol=0.05)


@pytest.mark.parametrize(
    ("version", "settings"),
    [(1, []), (2, ["dataset.bands=[3,2,1]", "dataset.levels=[0,4095]"]), (3, []), (4, []), (5, []), (6, [])],
)
def test_each_format_resumes(scenes, tmp_path, version, settings, device):
    shutil.copy(DATA / f"format_{version}.pth", tmp_path / "model_final.pth")
    assert main(train_arguments(scenes, tmp_path, *TINY, *settings, "train.max_iter=152", flags=["--resume"])) == 0
    assert load(tmp_path / "model_final.pth")["training"]["average_updates"] == 152
    assert not re.search("absolute|width|Fusion", (tmp_path / "log.txt").read_text())  # In a warning.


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


@pytest.mark.parametrize(("version", "flags", "resolution"), [(5, [], None), (6, [], None), (6, ["--resume"], 0.3)])
def test_fine_tuning_adds_sizes_and_measures_the_resolution_anew(scenes, tmp_path, version, flags, resolution):
    shutil.copy(DATA / f"format_{version}.pth", start := tmp_path / ("model_final.pth" if flags else "start.pth"))
    settings = ["train.max_iter=151" if flags else f"train.init_checkpoint={start}", "dataset.eval=null"]
    assert main(train_arguments(scenes, tmp_path, *TINY, *settings, flags=flags)) == 0
    model = load_model(tmp_path / "model_final.pth")
    assert (model.density_pass.size_head.weight.any(), model.preprocessing.resolution) == (True, resolution)


def test_ns_config_takes_an_earlier_ns_parts_and_length_unless_they_are_set():
    def following(*overrides):
        cfg = load_config("custom/dome_n", [*TINY[1:4], *overrides])
        return resolve(cfg, checkpoint=read_checkpoint(DATA / "format_4.pth"), resume=True)

    cfg = following()
    assert (cfg.model.embed_dim, cfg.model.neck.fusion.hidden, cfg.train.max_iter) == (8, 4, 5200)
    assert cfg.model.neck.mwas is not None
    cfg = following("model.neck.mwas=null", "model.neck.fusion.hidden=32", "model.backbone.depths=[1,1,1,1]")
    assert (cfg.model.neck.mwas, cfg.model.neck.fusion.hidden, cfg.model.backbone.depths) == (None, 32, [1] * 4)


def test_a_run_is_resumed_by_the_overrides_that_it_was_started_with(scenes, tmp_path):
    shutil.copy(DATA / "format_1.pth", tmp_path / "model_final.pth")
    settings = [setting.replace("embed_dim", "width") for setting in TINY] + ["dataloader.preprocessing.overlap=0.25"]
    assert main(train_arguments(scenes, tmp_path, *settings, "train.max_iter=151", flags=["--resume"])) == 0


def test_detectron2s_checkpointer_loads_an_earlier_format_whole():
    model, expected = load_model(DATA / "format_3.pth"), load_model(DATA / "format_2.pth")
    DetectionCheckpointer(model).load(str(DATA / "format_2.pth"))
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_a_benchmark_runs_stored_config_describes_todays_recipe():
    """Saved by a run of visdrone/dome_s in a folder of version 1."""
    stored = load_config(DATA / "config_1.yaml")
    today = resolve(load_config("visdrone/dome_s", ["model.backbone.weights=random"]))
    assert describe(stored.model) == describe(today.model)
    assert instantiate(stored.model.preprocessing) == instantiate(today.model.preprocessing)
    assert stored.train.max_iter == today.train.max_iter
    assert repr(instantiate(stored.dataloader.train.mapper).augmentations) == repr(
        instantiate(today.dataloader.train.mapper).augmentations
    )
    assert instantiate(stored.lr_multiplier)(0.6) == instantiate(today.lr_multiplier)(0.6)
    assert instantiate(stored.model).denoiser.budget == 100
