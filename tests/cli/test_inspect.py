import shutil

import pytest
from PIL import Image

from dome_detr_d2.cli import main

from ..helpers import damage, read_json, train_arguments, write_coco


def test_inspect_counts_the_splits_on_disk_and_draws_them(tmp_path, capsys):
    names = [f"{i}.png" for i in range(30)]
    write_coco(tmp_path / "data/valid/_annotations.coco.json", tmp_path / "data/valid", names, {4: r"$\x$ 港", 9: "_"})
    (tmp_path / "data/valid/7.png").unlink()
    arguments = [
        "inspect",
        f"{tmp_path}/data",
        "--json",
        f"{tmp_path}/counts.json",
        "--output",
        f"{tmp_path}/data/plots",
    ]
    assert main(arguments) == main(arguments) == 0

    problem = {"reason": "listed images that are not in the folder, left out", "count": 1, "first": "7.png"}
    expected = {"images": 29, "boxes": 58, "classes": {r"$\x$ 港": 29, "_": 29}, "problems": [problem]}
    assert read_json(tmp_path / "counts.json")["splits"] == {"valid": expected}
    assert "valid: 1 listed images" in capsys.readouterr().out
    for name in ("object_sizes.png", "objects_per_image.png", "class_balance.png", "valid_1.jpg"):
        assert Image.open(tmp_path / "data/plots" / name).width > 600


def test_inspect_fails_on_a_folder_without_labels(tmp_path, capsys):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    assert main(["inspect", str(tmp_path)]) == 1
    assert "no labelled images" in capsys.readouterr().err


def test_inspect_lists_what_belongs_to_no_split(tmp_path, capsys):
    write_coco(labels := tmp_path / "labels/all.json", tmp_path / "photos", categories={1: "car", 2: "Car"})
    assert main(["inspect", str(labels), f"--images={tmp_path / 'photos'}", f"--json={tmp_path / 'counts.json'}"]) == 0
    (problem,) = read_json(tmp_path / "counts.json")["problems"]
    printed = capsys.readouterr().out
    assert "'car' and 'Car'" in problem["reason"]
    assert problem["reason"] in printed
    assert "No problems" not in printed


@pytest.mark.parametrize("command", ["inspect", "score"])
@pytest.mark.parametrize("name", ["all.json", "a.png", "link.json", "found.json", "notes.txt"])
def test_a_report_replaces_only_an_earlier_one(tmp_path, capsys, command, name):
    write_coco(tmp_path / "all.json", tmp_path)
    (tmp_path / "found.json").write_text("[]")
    (tmp_path / "notes.txt").write_text('{"splits": 3, "metrics": 4}')
    (tmp_path / "link.json").symlink_to(tmp_path / "all.json")
    scored = [f"--truth={tmp_path / 'all.json'}", f"--detections={tmp_path / 'found.json'}", "--protocol=coco"]
    arguments = [command, *(scored if command == "score" else [str(tmp_path / "all.json")])]
    before = (tmp_path / name).read_bytes()
    assert main([*arguments, f"--json={tmp_path / name}"]) == 1
    assert name in capsys.readouterr().err
    assert (tmp_path / name).read_bytes() == before
    assert [main([*arguments, f"--json={tmp_path / 'report.json'}"]) for _ in range(2)] == [0, 0]


def problems_of(folder, tmp_path):
    assert main(["inspect", str(folder), f"--json={tmp_path / 'report.json'}"]) == 0
    return {problem["reason"]: problem["first"] for problem in read_json(tmp_path / "report.json")["problems"]}


def test_inspect_finds_copies_and_damage_that_only_pixels_show(scenes, tmp_path):
    assert problems_of(scenes, tmp_path) == {}
    shutil.copytree(scenes, data := tmp_path / "data")
    shutil.copy(data / "train/00002.png", data / "val/00104.png")
    Image.open(data / "train/00005.png").point(lambda value: 0.9 * value).save(data / "val/00110.png")
    damage(data / "train/00007.png")
    (data / "more").symlink_to(tmp_path / "gone")
    (link, damaged, copied, alike) = problems_of(data, tmp_path).items()
    assert "cannot be followed" in link[0] and "more" in link[1]
    assert "damaged" in damaged[0] and "00007.png" in damaged[1]
    assert "also in the train split" in copied[0] and copied[1] == "val/00104.png and train/00002.png"
    assert "look like" in alike[0] and alike[1] == "val/00110.png and train/00005.png"


def test_inspect_says_all_that_training_warns_of(tmp_path, capsys):
    boxes = [{"image_id": 0, "category_id": 1, "bbox": [5, 5, 300, 280]}] * 2
    write_coco(
        tmp_path / "data/all.json", tmp_path / "data", images=[{"id": 0, "file_name": "a.png"}], annotations=boxes
    )
    Image.new("RGB", (400, 400)).save(tmp_path / "data/a.png")
    assert main(["inspect", str(tmp_path / "data")]) == 0
    printed = capsys.readouterr().out
    assert main(train_arguments(tmp_path / "data", tmp_path / "run", "train.max_iter=1", "dataset.crop_size=256")) == 0
    warned = [line.split("WARNING: ")[1] for line in (tmp_path / "run/log.txt").open() if "WARNING" in line]
    assert len(warned) == 3  # The repeated box, its size, and the lack of validation.
    assert all(line in printed for line in warned)
