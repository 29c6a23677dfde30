"""What the user sets prevails over a checkpoint or is refused, and what the user leaves open follows the checkpoint."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf, ReadonlyConfigError

from dome_detr_d2 import Predictor, UserError
from dome_detr_d2.checkpoint import read_checkpoint, write_checkpoint
from dome_detr_d2.cli import main
from dome_detr_d2.config import Splits, load_config, resolve
from dome_detr_d2.config.building import build_trained
from dome_detr_d2.data.datasets.records import make_annotation

from ..helpers import load, resolved, train_arguments, write_geotiff


@pytest.fixture
def checkpoint(trained):
    """Unlike the config in its NMS rule and its preprocessing."""
    checkpoint = read_checkpoint(trained / "model_final.pth")
    checkpoint.architecture["queries"]["paqi"]["nms_rule"] = "released"
    checkpoint.preprocessing = replace(checkpoint.preprocessing, overlap=0.4, bands=[3, 2, 1], levels=[0, 4000])
    return checkpoint


@pytest.fixture(params=["file", "command line"])
def config_with(request, tmp_path):
    def make(key, value):
        if request.param == "command line":
            return load_config("custom/dome_n", [f"{key}={value}"])
        start = 'from dome_detr_d2.config import load_config\nglobals().update(load_config("custom/dome_n"))\n'
        (tmp_path / "mine.py").write_text(f"{start}{key} = {value!r}")
        return load_config(str(tmp_path / "mine.py"))

    return make


def settings_in_use(cfg, checkpoint):
    cfg = resolve(cfg, checkpoint=checkpoint)
    rule, images = build_trained(cfg, checkpoint).queries.paqi.nms_rule, cfg.model.preprocessing
    return {"nms_rule": rule, **{name: images[name] for name in ("tile", "overlap", "bands", "levels")}}


@pytest.mark.parametrize(
    ("key", "value", "changes"),
    [
        ("train.log_period", 1, {}),
        ("model.queries.paqi.nms_rule", "density", {"nms_rule": "density"}),  # Although that is the default.
        ("model.preprocessing.overlap", 0.25, {"overlap": 0.25}),
        ("dataset.crop_size", 64, {"tile": 64, "overlap": 0.25}),
        ("dataset.bands", None, {"bands": None}),
        ("dataset.levels", [0, 9], {"levels": [0, 9]}),
    ],
)
def test_only_what_the_user_set_differs_from_the_checkpoint(checkpoint, config_with, key, value, changes):
    trained = {"nms_rule": "released", "tile": 96, "overlap": 0.4, "bands": [3, 2, 1], "levels": [0, 4000]}
    assert settings_in_use(config_with(key, value), checkpoint) == trained | changes


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model.num_classes", 8, "model.num_classes is 8, but there are 4"),
        ("model.decoder.num_layers", 3, "does not fit"),
        ("model.backbone.channels", [8, 8, 8, 8], "does not fit"),
    ],
)
def test_a_setting_that_cannot_prevail_is_refused(checkpoint, config_with, key, value, message):
    with pytest.raises(UserError, match=message):
        settings_in_use(config_with(key, value), checkpoint)


def test_training_refuses_what_it_would_replace(scenes, tmp_path, capsys):
    assert main(train_arguments(scenes, tmp_path, "model.num_classes=7")) == 1
    assert "model.num_classes" in capsys.readouterr().err


def test_fine_tuning_keeps_the_bands_and_levels_and_its_config_resumes(checkpoint, scenes, tmp_path, capsys):
    write_checkpoint(checkpoint, tmp_path / "start.pth")
    run = tmp_path / "run"
    assert (
        main(train_arguments(scenes, run, f"train.init_checkpoint={tmp_path / 'start.pth'}", "dataset.eval=null")) == 0
    )
    assert "default" not in (run / "config.yaml").read_text().replace(str(tmp_path), "")
    resume = ["train", "--config-file", str(run / "config.yaml"), "--resume", "train.max_iter=3"]
    assert main([*resume, "train.seed=5"]) == 1
    assert "train.seed" in capsys.readouterr().err
    assert main(resume) == 0
    saved = load(run / "model_final.pth")
    assert (saved["preprocessing"]["bands"], saved["preprocessing"]["levels"]) == ([3, 2, 1], [0, 4000])
    assert (saved["training"]["iteration"], saved["architecture"]["queries"]["paqi"]["nms_rule"]) == (2, "released")


@pytest.mark.parametrize(
    ("values", "overrides", "levels"),
    [
        ([500, 1000, 2000], [], [0, 4000]),
        ([10, 20, 30], [], [10, 30]),  # Black at the checkpoint's levels.
        ([7000, 8000, 9000], [], [7000, 9000]),  # White.
        ([500, 1000, 2000], ["dataset.levels=null"], [500, 2000]),
        ([10, 20, 30], ["model.preprocessing.levels=[0,9000]"], [0, 9000]),
    ],
)
def test_levels_are_measured_anew_only_if_the_checkpoints_show_nothing(checkpoint, tmp_path, values, overrides, levels):
    write_geotiff(tmp_path / "a.tif", np.full((30, 30, 3), values, np.uint16))
    cfg = resolved([{"file_name": tmp_path / "a.tif"}], overrides, checkpoint)
    assert cfg.model.preprocessing.levels == levels


@pytest.mark.parametrize(
    ("side", "resumes", "crop", "anchor"),
    [(12, False, 96, 10), (4, False, 96, 4), (30, False, 96, 30), (75, False, 160, 32), (75, True, 96, 10)],
)
def test_fine_tuning_keeps_only_a_crop_and_anchors_that_suit_the_data(checkpoint, side, resumes, crop, anchor):
    checkpoint.architecture["queries"]["anchor_size"] = 10.0
    records = [{"file_name": "a.png", "annotations": [make_annotation([0, 0, side, side], 0)]}]
    cfg = resolved(records, [], checkpoint, resumes)
    assert (cfg.dataset.crop_size, cfg.model.queries.anchor_size) == (crop, anchor)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_weights_that_are_not_finite_are_refused_everywhere(checkpoint, scenes, tmp_path, capsys, value):
    checkpoint.weights["queries.class_head.bias"][0] = value
    write_checkpoint(checkpoint, broken := tmp_path / "broken.pth")
    with pytest.raises(UserError, match=r"broken\.pth .* NaN or infinity \(first queries\.class_head\.bias\)"):
        Predictor(broken)
    for command in (
        train_arguments(scenes, tmp_path / "run", f"train.init_checkpoint={broken}"),
        train_arguments(scenes, tmp_path / "run", f"train.init_checkpoint={broken}", flags=["--eval-only"]),
        ["export", str(broken), "--output", str(tmp_path / "model.onnx")],
    ):
        assert main(command) == 1
        assert "broken.pth is damaged" in capsys.readouterr().err


def test_finite_weights_that_give_nan_are_refused(checkpoint, tmp_path):
    next(tensor for key, tensor in checkpoint.weights.items() if key.endswith("running_var")).fill_(-1)
    write_checkpoint(checkpoint, broken := tmp_path / "broken.pth")
    with pytest.raises(UserError, match=r"broken\.pth gives NaN"):
        Predictor(broken, exhaustive=True)(np.zeros((50, 50, 3), np.uint8))


def test_each_source_prevails_over_those_after_it_and_the_given_config_stays(checkpoint, tmp_path):
    start = 'from dome_detr_d2.config import load_config\nglobals().update(load_config("custom/dome_n"))\n'
    (tmp_path / "mine.py").write_text(f"{start}dataset.crop_size = 192")
    box = make_annotation([0, 0, 3, 3], 0)
    data = Splits(checkpoint.classes, [{"file_name": "a.png", "annotations": [box]}])
    for config, overrides, sources, crop in [
        (tmp_path / "mine.py", ["dataset.crop_size=224"], (data, checkpoint), 224),
        (tmp_path / "mine.py", [], (data, checkpoint), 192),
        ("custom/dome_n", [], (data, checkpoint), 96),
        ("custom/dome_n", [], (data,), 128),
        ("custom/dome_n", [], (), 160),
    ]:
        before = OmegaConf.to_container(given := load_config(config, overrides))
        cfg = resolve(given, *sources)
        assert (cfg.model.preprocessing.tile, OmegaConf.to_container(given)) == (crop, before)
        with pytest.raises(ReadonlyConfigError):
            cfg.train.max_iter = 1
