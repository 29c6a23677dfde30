import json
import shutil

import pytest
import torch
from detectron2.config import instantiate

from dome_detr_d2.checkpoint import read_checkpoint
from dome_detr_d2.cli import main
from dome_detr_d2.config import load_config
from dome_detr_d2.solver.ema import ModelEMA
from dome_detr_d2.solver.optimizer import parameter_groups

from ..helpers import load, logged, make_model, read_json, train_arguments, write_coco
from ..parity.inputs import released_state


def test_a_run_learns_and_leaves_its_files(trained):
    names = {path.name for path in trained.iterdir()}
    assert names >= {"model_final.pth", "model_best.pth", "last_checkpoint", "metrics.json", "config.yaml", "log.txt"}
    assert any(name.startswith("events.out.tfevents") for name in names)
    assert (trained / "last_checkpoint").read_text() == "model_final.pth"
    assert "eta: " in (trained / "log.txt").read_text()

    ap, giou = logged(trained, "bbox/AP"), logged(trained, "loss_giou")
    assert list(ap) == [49, 99]
    assert load(trained / "model_best.pth")["scores"]["AP"] == max(ap.values()) > 0
    assert giou[99] < 0.8 * giou[19]


def test_the_saved_config_evaluates_to_the_logged_score(trained, tmp_path):
    paths = [f"train.init_checkpoint={trained / 'model_final.pth'}", f"train.output_dir={tmp_path}"]
    assert main(["train", "--config-file", str(trained / "config.yaml"), "--eval-only", *paths]) == 0
    scores = read_json(tmp_path / "inference/scores.json")
    assert 100 * scores["metrics"]["AP50"] == pytest.approx(logged(trained, "bbox/AP50")[99])


def test_evaluation_uses_the_checkpoints_tiles_not_the_configs(trained, scenes, tmp_path):
    paths = [f"dataset.path={scenes}", f"train.init_checkpoint={trained / 'model_final.pth'}"]
    assert main(["train", "--config-file=custom/dome_n", *paths, "--eval-only", f"train.output_dir={tmp_path}"]) == 0
    assert (
        read_json(tmp_path / "inference/scores.json")["queries"]
        == read_json(trained / "inference/scores.json")["queries"]
    )


def test_evaluation_finds_classes_by_name(trained, scenes, tmp_path):
    shutil.copytree(scenes, data := tmp_path / "data")
    for path in (data / "annotations").iterdir():
        contents = read_json(path)
        contents["categories"][0]["id"] = 9  # Person goes from first to last.
        contents["annotations"] = [
            x | {"category_id": 9} if x["category_id"] == 1 else x for x in contents["annotations"]
        ]
        path.write_text(json.dumps(contents))
    start = f"train.init_checkpoint={trained / 'model_final.pth'}"
    assert main(train_arguments(data, tmp_path, start, flags=["--eval-only"])) == 0
    per_class = read_json(tmp_path / "inference/scores.json")["per_class"]
    assert list(per_class)[-1] == "person"
    assert per_class == read_json(trained / "inference/scores.json")["per_class"]


def test_a_released_checkpoint_is_fine_tuned_on_other_classes(tmp_path, device):
    state = released_state("l_aitod")
    torch.save({"model": state}, start := tmp_path / "aitod-l-best.pth")
    write_coco(tmp_path / "data/train.json", tmp_path / "data", categories={4: "deer", 6: "Storage tank"})
    frozen = ["optimizer.lr=0", "optimizer.params.backbone_lr=0", "train.max_iter=1", "dataloader.train.num_workers=0"]
    arguments = train_arguments(
        tmp_path / "data", tmp_path, f"train.init_checkpoint={start}", *frozen, config="custom/dome_l"
    )
    assert main(arguments) == 0

    model = read_checkpoint(tmp_path / "model_final.pth").build_model()
    assert (len(model.decoder.layers), model.queries.paqi.nms_rule) == (4, "released")
    assert "weights: imagenet" in (tmp_path / "config.yaml").read_text()
    assert torch.equal(model.neck.defe.entry.weight, state["encoder.DeFE.conv1.0.weight"])
    assert model.queries.class_head.bias.tolist() == pytest.approx(
        [-4.59512, state["decoder.enc_score_head.bias"][2].item()]
    )


def test_a_checkpoint_of_another_size_is_refused(scenes, released, tmp_path, capsys):
    assert main(train_arguments(scenes, tmp_path, f"train.init_checkpoint={released}")) == 1
    assert "does not fit the model" in capsys.readouterr().err


def test_parameter_groups():
    model = instantiate(load_config("custom/dome_s", ["model.backbone.weights=random"]).model)
    optimizer = torch.optim.AdamW(parameter_groups(model, backbone_lr=0.1), lr=1.0, weight_decay=0.5)
    settings = {p: (group["lr"], group["weight_decay"]) for group in optimizer.param_groups for p in group["params"]}
    assert len(settings) == len(list(model.parameters()))
    for name, expected in {
        "backbone.body.stem.stem1.conv.weight": (0.1, 0.5),
        "backbone.body.stem.stem1.lab.bias": (0.1, 0.5),
        "backbone.body.stem.stem1.bn.weight": (0.1, 0.0),
        "projections.0.weight": (1.0, 0.5),
        "projections.0.norm.weight": (1.0, 0.0),
        "decoder.layers.0.attention.qkv.bias": (1.0, 0.0),
    }.items():
        assert settings[model.get_parameter(name)] == expected, name


def test_the_rate_warms_up_and_then_falls():
    multiplier = instantiate(load_config("custom/dome_n", ["train.max_iter=1000"]).lr_multiplier)
    assert [multiplier(step / 1000) for step in (0, 20, 40, 999)] == pytest.approx([0.025, 0.49, 0.96, 0.0], abs=0.01)


def test_the_moving_average_ramps_its_decay(device):
    model = make_model()
    model.queries.class_head.bias.data.zero_()
    average = ModelEMA(model, decay=0.9, ramp=2)
    model.queries.class_head.bias.data.fill_(1)
    average.update()
    assert average.model.queries.class_head.bias[0].item() == pytest.approx(1 - 0.9 * 0.393469)
