import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from dome_detr_d2 import Predictor
from dome_detr_d2.cli import main
from dome_detr_d2.visualization.boxes import class_colour

from ..helpers import ROOT, logged, read_json


def test_predict_writes_the_predictors_detections_and_draws_them(predict, trained, scenes, tmp_path, device):
    image = scenes / "val/00101.png"
    assert predict(image, "--explain") == 0

    expected = Predictor(trained / "model_final.pth", score_threshold=0.05, device=device)(image)
    results = read_json(tmp_path / "out/detections.json")
    x0, y0, x1, y1 = expected.pred_boxes.tensor[0].tolist()
    best = expected.pred_classes[0].item()
    assert len(results) == len(expected)
    assert results[0] == {
        "image_id": 1,
        "file_name": "00101.png",
        "category_id": best + 1,
        "category_name": ["person", "car", "truck", "tank"][best],
        "bbox": pytest.approx([x0, y0, x1 - x0, y1 - y0], abs=0.002),
        "score": pytest.approx(expected.scores[0].item(), abs=1e-6),
    }
    picture = np.asarray(Image.open(tmp_path / "out/00101.png"))
    frame = picture[max(round(y0) - 1, 0) : round(y1) + 1, max(round(x0) - 1, 0) : round(x1) + 1]
    assert (frame == class_colour(best)).all(-1).sum() >= x1 - x0
    assert Image.open(tmp_path / "out/00101.explained.png").width > 1200


def test_a_bad_image_costs_only_itself_and_equal_names_stay_apart(predict, scenes, tmp_path, capsys):
    for name in ('in/a/x "1".PNG', 'in/b/x "1".PNG'):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(scenes / "val/00101.png", tmp_path / name)
    (tmp_path / "in/a/broken.jpg").write_text("not an image")

    assert predict(tmp_path / "in") == 1
    assert "broken.jpg" in capsys.readouterr().err
    names = {found["file_name"] for found in read_json(tmp_path / "out/detections.json")}
    assert names == {'a/x "1".PNG', 'b/x "1".PNG'}
    assert all((tmp_path / "out" / name).exists() for name in names)


def test_predict_never_draws_over_a_users_image(predict, scenes, tmp_path, capsys):
    shutil.copy(scenes / "val/00102.png", photo := tmp_path / "00101.png")
    for source in (photo, scenes / "val/00101.png"):
        assert predict(source, output=tmp_path) == 1
        assert "would replace the image" in capsys.readouterr().err
    assert photo.read_bytes() == (scenes / "val/00102.png").read_bytes()


def test_predict_replaces_its_own_pictures_and_never_takes_them_as_input(predict, scenes, tmp_path, capsys):
    Image.open(scenes / "val/00101.png").save(tmp_path / "a.tif")
    for _ in range(2):
        assert predict(tmp_path) == 0
        assert "in 1 of 1 images" in capsys.readouterr().out
    assert (tmp_path / "out/a.tif.jpg").exists()


def test_the_demo_runs_to_its_pictures(tmp_path, capsys, device):
    assert main(["demo", "--output", str(tmp_path), "train.max_iter=2", f"train.device={device}"]) == 0
    assert f"AP50 {logged(tmp_path, 'bbox/AP50')[1]:.1f}" in capsys.readouterr().out
    assert {path.stem for path in (tmp_path / "pictures").iterdir()} == {"empty", "sparse", "busy", "crowded"}


def test_a_mistake_gives_one_line_and_no_traceback(tmp_path):
    command = [sys.executable, ROOT / "train_net.py", "--config-file", "custom/dome_n", "dataset.path=nowhere"]
    result = subprocess.run([*command, "train.device=cpu"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, f"error: There is no dataset folder or file {tmp_path}/nowhere.\n")


def test_help_does_not_import_torch():
    code = "import sys; from dome_detr_d2.cli import make_parser; make_parser(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
