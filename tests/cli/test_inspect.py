from PIL import Image

from dome_detr_d2.cli import main

from ..helpers import read_json, write_coco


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
