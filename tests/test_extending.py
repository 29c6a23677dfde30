"""The manual's example of a user's own parts."""

import re

import pytest
from PIL import Image

import dome_detr_d2 as dome
from dome_detr_d2.checkpoint import architecture
from dome_detr_d2.cli import main
from dome_detr_d2.config import load_config

from .helpers import ROOT, SMALL_RUN, load, logged, read_json


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "mine.py").write_text(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)[1]
    )
    return dome.train(folder / "mine.py", scenes, folder / "run", SMALL_RUN)


def test_it_trains_with_its_loss_hook_and_writer_and_resumes_by_its_saved_config(run):
    assert dome.train(run.folder / "config.yaml", overrides={"train.max_iter": 3}, resume=True).metrics
    assert load(run.checkpoint)["model"]["neck.gains"].ne(1).all()
    assert list(logged(run.folder, "loss_sparsity")) == list(logged(run.folder, "gain")) == [1, 2]
    assert "bbox/AP50" in (run.folder / "scalars.csv").read_text()
    assert "differs" not in (run.folder / "log.txt").read_text()


def test_its_checkpoint_opens_only_with_its_config_or_its_registered_parts(run, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(architecture, "_users_parts", {})
    image, config = run.folder.parent / "tile.png", run.folder.parent / "mine.py"
    Image.open(scenes / "val/00101.png").crop((0, 0, 96, 96)).save(image)  # One tile, as an export has no regions.
    with pytest.raises(dome.UserError, match=r"PlainBackbone.*--config-file.*register_part"):
        dome.Predictor(run.checkpoint)
    assert (
        main(
            [
                "predict",
                *map(str, [run.checkpoint, image, "--config-file", config, "--output", tmp_path, "--threshold=0"]),
            ]
        )
        == 0
    )
    expected = [found["score"] for found in read_json(tmp_path / "detections.json")]

    model = load_config(config).model
    for part in (model.backbone, model.neck):
        dome.register_part(part._target_)
    for path in (run.checkpoint, dome.export(run.checkpoint, tmp_path / "mine.onnx")):
        assert dome.Predictor(path, score_threshold=0)(image).scores.tolist()[:20] == pytest.approx(
            expected[:20], abs=1e-4
        )


def test_a_saved_config_whose_classes_are_gone_names_them(run, tmp_path):
    saved = (run.folder / "config.yaml").read_text()
    (tmp_path / "config.yaml").write_text(saved.replace("mine.py", "gone.py"))
    with pytest.raises(dome.UserError, match="PlainBackbone, which cannot be imported"):
        load_config(tmp_path / "config.yaml")
