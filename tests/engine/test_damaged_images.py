"""Images whose headers are sound, so that the damage shows only once training has begun."""

import shutil

import pytest

from dome_detr_d2.cli import main
from dome_detr_d2.engine.trainer import Trainer

from ..helpers import damage, load, logged, train_arguments

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("workers", [0, 2])
def test_a_damaged_image_is_skipped_and_named(scenes, tmp_path, capsys, workers):
    shutil.copytree(scenes, data := tmp_path / "data")
    for name in ("train/00003.png", "val/00101.png"):
        damage(data / name)
    settings = [
        "train.max_iter=8",
        "train.pictures=True",
        *(f"dataloader.{x}.num_workers={workers}" for x in ("train", "test")),
    ]
    assert main(train_arguments(data, tmp_path / "run", *settings)) == 0

    lines = (tmp_path / "run/log.txt").read_text().splitlines()
    assert sum("Skipped in training" in line and "00003.png" in line for line in lines) == 1
    assert sum("Skipped in evaluation" in line and "00101.png" in line for line in lines) == 1
    assert list(logged(tmp_path / "run", "bbox/AP")) == [7]
    assert main(train_arguments(data, tmp_path / "run", flags=["--eval-only"])) == 1
    assert "00101.png" in capsys.readouterr().err


def test_a_run_whose_images_all_vanish_saves_before_it_stops(scenes, tmp_path, capsys, monkeypatch):
    shutil.copytree(scenes, data := tmp_path / "data")
    run_step = Trainer.run_step

    def lose_the_disk(self):
        if self.iter == 3:
            shutil.rmtree(data / "train")
        run_step(self)

    monkeypatch.setattr(Trainer, "run_step", lose_the_disk)
    assert (
        main(train_arguments(data, tmp_path / "run", "train.max_iter=9", "dataloader.train.mapper.cached_images=0"))
        == 1
    )
    assert "50 images in a row could not be read" in capsys.readouterr().err
    assert load(tmp_path / "run/model_0000002.pth")["training"]["iteration"] == 2
