"""A run records its split, and whatever starts from its checkpoints respects it."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from dome_detr_d2.cli import main
from dome_detr_d2.data.scenes import make_scene, write_scenes
from dome_detr_d2.engine.evaluation import SplitEvaluation

from ..helpers import load, logged, read_json, train_arguments, write_geotiff

VERSION_1 = Path(__file__).parent / "data/run_folder_1"  # Written by an earlier release. Never regenerate it.
HELD_OUT_BY_VERSION_1 = [0, 16, 26]


def names(seeds):
    return [f"train/{seed:05}.png" for seed in seeds]


def scored(output):
    return sorted({entry["image_id"] for entry in read_json(output / "inference/coco_instances_results.json")})


def edit_labels(path, change):
    change(contents := read_json(path))
    path.write_text(json.dumps(contents))


def resume(data, output, *overrides):
    return main(train_arguments(data, output, "train.max_iter=3", *overrides, flags=["--resume"]))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("first")
    write_scenes(root / "data", {"train": range(10, 50)}, side=96)
    assert main(train_arguments(root / "data", root / "run")) == 0
    return root


@pytest.fixture
def moved(first, tmp_path):
    """A copy of a finished run and its dataset."""
    shutil.copytree(first, tmp_path, dirs_exist_ok=True)
    return tmp_path / "data", tmp_path / "run"


def test_a_run_lists_both_sides_and_scores_the_one(first):
    splits = read_json(first / "run/splits.json")
    assert sorted(splits["train"] + splits["val"]) == names(range(10, 50))
    assert splits["val"] == names(scored(first / "run")) != []


def test_resuming_on_the_same_data_reports_no_change(moved):
    assert resume(*moved) == 0
    assert "changed" not in (moved[1] / "log.txt").read_text()


def test_resuming_names_what_has_changed_and_keeps_the_validation_images(moved):
    data, run = moved
    before = read_json(run / "splits.json")
    write_scenes(data, {"train": range(80)}, side=96)
    (data / before["train"][0]).unlink()
    relabelled = int(Path(before["train"][1]).stem)
    box = {"id": 9999, "image_id": relabelled, "category_id": 1, "bbox": [1, 1, 9, 9]}
    edit_labels(data / "annotations/train.json", lambda labels: labels["annotations"].append(box))
    assert resume(data, run) == 0

    log, after = (run / "log.txt").read_text(), read_json(run / "splits.json")
    assert "40 images added (first: train/00000.png)" in log
    assert f"1 images removed (first: {before['train'][0]})" in log
    assert f"1 images with other boxes (first: {before['train'][1]})" in log
    assert (after["val"], len(after["train"])) == (before["val"], 79 - len(before["val"]))


@pytest.mark.parametrize("purpose", ["evaluate", "fine-tune"])
def test_a_checkpoint_alone_knows_what_it_was_trained_on(tmp_path, purpose):
    """With its own validation split the first run trains on all of these, and then the split is taken away."""
    write_scenes(tmp_path / "a", {"train": range(40), "val": range(100, 103)}, side=96)
    assert main(train_arguments(tmp_path / "a", tmp_path / "run")) == 0
    shutil.copy(tmp_path / "run/model_best.pth", tmp_path / "copy.pth")
    write_scenes(tmp_path / "b", {"train": [*range(40), *range(100, 103)]}, side=96)
    flags, start = ["--eval-only"] * (purpose == "evaluate"), f"train.init_checkpoint={tmp_path / 'copy.pth'}"
    assert main(train_arguments(tmp_path / "b", tmp_path / "out", start, flags=flags)) == 0
    assert scored(tmp_path / "out") == [100, 101, 102]


def test_scoring_training_images_is_called_that(moved):
    data, run = moved
    assert main(train_arguments(data, run, "dataset.eval=custom_all", flags=["--eval-only"])) == 0
    trained = len(read_json(run / "splits.json")["train"])
    assert f"trained on {trained} of the 40 images" in (run / "inference/log.txt").read_text()


def swap_two_classes(data):
    def change(labels):
        for box in labels["annotations"]:
            box["category_id"] = {1: 2, 2: 1}.get(box["category_id"], box["category_id"])

    edit_labels(data / "annotations/train.json", change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: write_scenes(data, {"train": range(10, 30), "val": range(30, 50)}, side=96), "were training im"),
        (lambda data: write_scenes(data, {"train": range(200, 230)}, side=96), "none of the images"),
        (swap_two_classes, "other classes"),
        (
            lambda data: edit_labels(data / "annotations/train.json", lambda x: x["categories"][0].update(name="x")),
            "'x'",
        ),
    ],
)
def test_resuming_refuses_what_would_corrupt_the_run(moved, capsys, change, message):
    data, run = moved
    shutil.rmtree(data / "train" if "images" in message or "training" in message else data / "none", ignore_errors=True)
    kept = {name: (run / name).read_bytes() for name in ("splits.json", "model_final.pth", "config.yaml")}
    change(data)
    assert resume(data, run) == 1
    assert message in capsys.readouterr().err
    assert kept == {name: (run / name).read_bytes() for name in kept}


def test_the_best_checkpoint_is_scored_again_on_changed_validation_labels(moved, monkeypatch):
    data, run = moved
    box = {"id": 9999, "image_id": scored(run)[0], "category_id": 1, "bbox": [1, 1, 9, 9]}
    edit_labels(data / "annotations/train.json", lambda labels: labels["annotations"].append(box))
    torch.save((best := load(run / "model_best.pth")) | {"scores": {"AP": 99}}, run / "model_best.pth")
    scores = iter([20, 10])
    monkeypatch.setattr(SplitEvaluation, "__call__", lambda self, is_last: {"AP": next(scores)})
    assert resume(data, run) == 0
    assert load(run / "model_best.pth")["scores"] == {"AP": 20}
    torch.testing.assert_close(load(run / "model_best.pth")["model"], best["model"], rtol=0, atol=0)


def test_two_ranks_share_one_split(first, tmp_path):
    assert main(train_arguments(first / "data", tmp_path, flags=["--num-gpus=2"])) == 0
    assert scored(tmp_path) == scored(first / "run")


def test_one_raster_is_validated_on_blocks_that_later_images_do_not_change(tmp_path):
    scene, data, run = make_scene(0, 1000, 1100, count=300), tmp_path / "data", tmp_path / "run"
    write_geotiff(data / "site.tif", scene.image)
    rows = [
        f"0 {(x0 + x1) / 2200} {(y0 + y1) / 2000} {(x1 - x0) / 1100} {(y1 - y0) / 1000}"
        for x0, y0, x1, y1 in scene.boxes
    ]
    (data / "site.txt").write_text("\n".join(rows))
    assert main(train_arguments(data, run, "train.pictures=True")) == 0
    splits = read_json(run / "splits.json")
    assert (splits["train"], len(splits["val"]), list(logged(run, "bbox/AP"))) == (["site.tif"], 2, [1])
    assert all(name.startswith("site.tif#xywh=") for name in splits["val"])
    assert Image.open(run / "inference/pictures/worst_1.jpg").width >= 1000

    for i in range(25):
        Image.fromarray(make_scene(i, 96, 96).image).save(data / f"{i}.png")
        (data / f"{i}.txt").write_text("0 0.5 0.5 0.1 0.1")
    assert resume(data, run) == 0
    assert read_json(run / "splits.json")["val"] == splits["val"]


@pytest.mark.parametrize("images", [range(30), [*range(40, 45), *range(30)]], ids=["as it was", "grown"])
@pytest.mark.parametrize("purpose", ["resume", "evaluate", "fine-tune"])
def test_a_run_folder_of_version_1_keeps_its_split(tmp_path, monkeypatch, purpose, images):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(VERSION_1, "run")
    write_scenes(tmp_path / "data", {"train": images}, side=96)
    arguments = {
        "resume": ["--resume", "train.max_iter=3"],
        "evaluate": ["--eval-only"],
        "fine-tune": ["train.init_checkpoint=run/model_best.pth", "train.output_dir=next"],
    }
    assert main(["train", "--config-file", "run/config.yaml", *arguments[purpose]]) == 0
    output = tmp_path / ("next" if purpose == "fine-tune" else "run")
    assert scored(output) == HELD_OUT_BY_VERSION_1
    if purpose != "evaluate":
        assert read_json(output / "splits.json")["val"] == names(HELD_OUT_BY_VERSION_1)


def test_a_run_folder_of_version_1_cannot_vouch_for_a_dataset_that_has_moved_and_grown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(VERSION_1, "run")
    write_scenes(tmp_path / "elsewhere", {"train": range(40)}, side=96)
    assert main(["train", "--config-file", "run/config.yaml", "--eval-only", "dataset.path=elsewhere"]) == 0
    assert "does not say what it was trained on" in (tmp_path / "run/inference/log.txt").read_text()


def test_blocks_give_no_visdrone_files_under_their_images_name(tmp_path):
    (data := tmp_path / "data").mkdir()
    Image.fromarray(make_scene(0, 1000, 1000).image).save(data / "site.png")
    places = [(x, y) for x in range(9, 990, 45) for y in range(9, 990, 45)]
    (data / "site.txt").write_text("\n".join(f"{x},{y},9,9,1,{i % 10 + 1},0,0" for i, (x, y) in enumerate(places)))
    assert main(train_arguments(data, tmp_path / "run")) == 0
    assert all("#xywh=" in name for name in scored(tmp_path / "run"))
    assert not list((tmp_path / "run/inference").rglob("site.txt"))
