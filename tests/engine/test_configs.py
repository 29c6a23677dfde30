import json

import numpy as np
import pytest
import torch
from detectron2.config import instantiate

from dome_detr_d2.checkpoint import describe
from dome_detr_d2.checkpoint.released import from_released
from dome_detr_d2.cli import main
from dome_detr_d2.config.loading import CONFIGS, load_config
from dome_detr_d2.data.datasets.folder import read_folder
from dome_detr_d2.data.transforms.step import Step
from dome_detr_d2.modeling.density_targets import density_target, peak_target

from ..helpers import load, logged, random_corners, read_json, training_input, write_aitod, write_visdrone
from ..parity.inputs import released_state

NAMES = sorted(
    str(path.relative_to(CONFIGS).with_suffix("")) for path in CONFIGS.rglob("*.py") if "common" not in path.parts[-3:]
)


@pytest.fixture(scope="module")
def stepped():
    return set()


@pytest.mark.parametrize("name", NAMES)
def test_every_config_builds_and_each_architecture_takes_a_step(name, scenes, stepped):
    cfg = load_config(name)
    assert 0 < instantiate(cfg.lr_multiplier)(0.9) < 1
    record = read_folder(scenes).splits["train"].records[1]
    item = instantiate(cfg.dataloader.train.mapper)(record, Step(0.0, 0.5, lambda: record))
    preprocessing = instantiate(cfg.model.preprocessing)
    assert item["density"].shape == (preprocessing.size,) * 2

    architecture = json.dumps([describe(cfg.model), cfg.model.criterion.drfl.form], sort_keys=True)
    if architecture in stepped:
        return
    stepped.add(architecture)
    if "weights" in cfg.model.backbone:
        cfg.model.backbone.weights = "random"
    model = cfg.optimizer.params.model = instantiate(cfg.model)
    optimizer, before = instantiate(cfg.optimizer), model.projections[0].weight.clone()
    sum(model([training_input(random_corners(30, side=48), (48, 64))]).values()).backward()
    optimizer.step()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert not torch.equal(model.projections[0].weight, before)


@pytest.mark.parametrize("name", ["aitod/dome_s", "visdrone/dome_s", "custom/dome_s"])
def test_the_density_target_follows_defe(name):
    for absolute, target in [(False, density_target), (True, peak_target)]:
        cfg = load_config(name, [f"model.neck.defe.absolute={absolute}"])
        assert instantiate(cfg.dataloader.train.mapper).density_target is target


@pytest.mark.parametrize("name", ["s_aitod", "m_visdrone", "l_aitod", "l_visdrone"])
def test_released_configs_describe_the_released_files(name):
    cfg = load_config("released/{1}_{0}".format(*name.split("_")))
    checkpoint = from_released({"model": released_state(name)}, name, None)
    assert describe(cfg.model) == checkpoint.architecture
    assert instantiate(cfg.model.preprocessing) == checkpoint.preprocessing


@pytest.mark.parametrize(
    ("name", "rates", "layers", "epochs", "drops", "mosaic"),
    [
        ("aitod/dome_s", (2e-4, 1e-4, 1e-4), 3, (120, 160), (80, 120), None),
        ("aitod/dome_m", (2e-4, 2e-5, 1e-4), 4, (120, 160), (80, 120), None),
        ("visdrone/dome_l", (2.5e-4, 1.25e-5, 1.25e-4), 6, (120, 160), (80, 120), 1),
        ("released/aitod_l", (2e-4, 2e-5, 6.5e-5), 4, (100, 160), (80, 120), None),
        ("released/visdrone_s", (2e-4, 2e-5, 6.5e-5), 3, (108, 160), (80, 120), 0),
        ("released/visdrone_l", (2e-4, 2e-5, 6.5e-5), 6, (108, 120), (60, 100), 0),
    ],
)
def test_recipes(name, rates, layers, epochs, drops, mosaic):
    cfg = load_config(name, ["dataloader.train.total_batch_size=16", "dataset.num_images=1600"])
    assert (cfg.optimizer.lr, cfg.optimizer.params.backbone_lr, cfg.optimizer.weight_decay) == rates
    assert (cfg.model.decoder.num_layers, cfg.dataloader.train.mapper.get("mosaic")) == (layers, mosaic)
    assert (cfg.train.strong_share * cfg.train.epochs, cfg.train.max_iter / 100) == pytest.approx(epochs)
    steps = np.array([250, 500, 100 * drops[0] - 1, 100 * drops[0] + 1, 100 * drops[1] + 1])
    multiplier = instantiate(cfg.lr_multiplier)
    assert [multiplier(x) for x in steps / cfg.train.max_iter] == pytest.approx([0.5, 1, 1, 0.8, 0.64], abs=0.002)


def benchmark_arguments(config, output, *overrides, flags=()):
    small = ["dataset.input_size=96", "dataloader.train.total_batch_size=2", "dataloader.train.num_workers=0"]
    return [
        "train",
        "--config-file",
        config,
        *flags,
        f"train.output_dir={output}",
        "train.device=cpu",
        *small,
        *overrides,
    ]


def test_s_trains_on_visdrone_in_epochs_and_its_saved_results_score_the_same(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    write_visdrone(tmp_path, "train", images=4)
    truth, output = write_visdrone(tmp_path, "val", images=3), tmp_path / "run"
    assert main(benchmark_arguments("visdrone/dome_s", output, "model.backbone.weights=random", "train.epochs=2")) == 0

    assert list(logged(output, "bbox/AR500")) == list(logged(output, "bbox/QAR")) == [1, 3]
    assert load(output / "model_best.pth")["category_ids"] == list(range(1, 11))
    for saved in ("visdrone", "coco_instances_results.json"):
        files = [f"--truth={truth}", f"--detections={output / 'inference' / saved}", f"--json={tmp_path / 's.json'}"]
        assert main(["score", "--protocol=visdrone", *files]) == 0
        assert read_json(tmp_path / "s.json")["metrics"] == read_json(output / "inference/scores.json")["metrics"]


def test_a_released_model_is_evaluated_under_the_annotation_files_ids(released, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    results = []
    for first_id in (0, 1):
        write_aitod(tmp_path, "test", first_id)
        start = f"train.init_checkpoint={released}"
        assert main(benchmark_arguments("released/aitod_s", tmp_path, start, flags=["--eval-only"])) == 0
        results.append(read_json(tmp_path / "inference/coco_instances_results.json"))
    # Logit i is category i either way. Only the unused logit differs.
    assert {found["category_id"] for found in results[0]} <= set(range(8))
    assert {found["category_id"] for found in results[1]} <= set(range(1, 9))
    assert results[0][0]["category_id"] == results[1][0]["category_id"]


def test_flops(capsys):
    assert main(["flops", "--config-file=aitod/dome_s", "train.device=cpu"]) == 0
    lines = capsys.readouterr().out.splitlines()
    sparse, dense = ([float(cell) for cell in line.split()[-3:]] for line in lines[-2:])
    assert (sparse[:2], dense[:2]) == ([1, 300], [100, 1500])

    width, ffn = 256, 1024
    encoder = 4 * width**2 + 2 * width * ffn
    mwas = [n * 100 * (2 * encoder + 2 * width * (100 + n)) for n in (1, 100)]
    layer = encoder + 4 * width**2 + 384 * width + (4 + width) * 2 * width + width * (2 * width + 132)
    decoder = [q * (3 * (layer + 2 * width * q) + 5 * width**2) for q in (300, 1500)]
    assert dense[2] - sparse[2] == pytest.approx(2 * (mwas[1] - mwas[0] + decoder[1] - decoder[0]) / 1e9, rel=0.01)


def test_flops_averaged_over_a_split(trained, capsys):
    start = f"train.init_checkpoint={trained / 'model_final.pth'}"
    assert main(["flops", "--config-file", str(trained / "config.yaml"), "--average", start]) == 0
    spent = read_json(trained / "inference/scores.json")["queries"]
    mean = capsys.readouterr().out.splitlines()[-1].split()
    assert mean[-3:-1] == [f"{spent['windows_mean']:.1f}", f"{spent['queries_mean']:.1f}"]
