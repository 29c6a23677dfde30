import os
import shutil
import signal
import subprocess
import time

import pytest
import torch

from dome_detr_d2.cli import main
from dome_detr_d2.engine.evaluation import SplitEvaluation
from dome_detr_d2.engine.run_folder import RunFolder
from dome_detr_d2.io.files import partial_path

from ..helpers import ROOT, chosen_device, load, logged, on_ranks, train_arguments, train_command

pytestmark = pytest.mark.usefixtures("device")

# A GPU sums gradients in any order, and 24 steps amplify that until two runs are as far apart as they have moved.
# So there the weights stand still, and the moments and statistics show whether the runs did the same.
COMPARABLE = ["optimizer.lr=0", "train.precision=float32"] if chosen_device() == "cuda" else []
SCHEDULE = ["train.max_iter=24", "train.checkpointer.period=3", "train.eval_period=12", *COMPARABLE]


def assert_same_run(output, reference):
    if chosen_device() == "cuda":
        return assert_similar_run(output, reference)
    for name in ("model_final.pth", "model_best.pth"):
        torch.testing.assert_close(load(output / name)["model"], load(reference / name)["model"], rtol=0, atol=0)
    raw = [load(folder / "model_final.pth")["training"]["model"] for folder in (output, reference)]
    torch.testing.assert_close(*raw, rtol=0, atol=0)


def assert_similar_run(output, reference):
    ours, theirs = (load(folder / "model_final.pth")["training"] for folder in (output, reference))
    assert ours["average_updates"] == theirs["average_updates"]
    torch.testing.assert_close(ours["model"], theirs["model"], rtol=1e-3, atol=1e-4)
    for key in ("exp_avg", "exp_avg_sq"):
        actual, expected = (
            torch.cat([own[key].flatten() for own in run["optimizer"]["state"].values() if key in own])
            for run in (ours, theirs)
        )
        assert (actual - expected).norm() < 0.01 * expected.norm(), key


@pytest.fixture(scope="module")
def undisturbed(scenes, tmp_path_factory):
    output = tmp_path_factory.mktemp("undisturbed")
    assert main(train_arguments(scenes, output, *SCHEDULE)) == 0
    return output


def signal_once_saved(command, output, number):
    """Signals the whole process group, as a terminal or a job scheduler does."""
    process = subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE, text=True)
    while not (output / "last_checkpoint").exists():
        assert process.poll() is None
        time.sleep(0.02)
    os.killpg(process.pid, number)
    errors = process.communicate(timeout=120)[1]
    assert not (output / "model_final.pth").exists()
    return process.returncode, errors


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_stopped_run_resumes_to_the_same_bits_with_other_workers(scenes, undisturbed, tmp_path, number):
    command = train_command(scenes, tmp_path, *SCHEDULE, "dataloader.train.num_workers=2")
    status, errors = signal_once_saved(command, tmp_path, number)
    if number != signal.SIGKILL:
        assert (status, "Traceback" in errors) == (128 + number, False)
        assert "Stopped" in (tmp_path / "log.txt").read_text()

    assert main(train_arguments(scenes, tmp_path, *SCHEDULE, flags=["--resume"])) == 0
    assert_same_run(tmp_path, undisturbed)


def test_two_ranks_stop_together_and_save_the_step_they_were_on(scenes, tmp_path):
    command = train_command(scenes, tmp_path, "train.max_iter=900", "train.checkpointer.period=5", flags=[on_ranks(2)])
    status, errors = signal_once_saved(command, tmp_path, signal.SIGTERM)
    assert (status, "Traceback" in errors) == (128 + signal.SIGTERM, False)
    assert load(tmp_path / (tmp_path / "last_checkpoint").read_text())["training"]["iteration"] > 4


def test_a_resumed_run_remembers_its_best_and_prunes_its_old_checkpoints(scenes, tmp_path, monkeypatch):
    scores = iter([5, 9, 9, 7, 8])
    monkeypatch.setattr(SplitEvaluation, "__call__", lambda self, is_last: {"AP": next(scores)})
    for length in (2, 4):
        settings = [f"train.max_iter={length}", "train.eval_period=1", "train.checkpointer.max_to_keep=1"]
        assert main(train_arguments(scenes, tmp_path, *settings, flags=["--resume"])) == 0
    assert load(tmp_path / "model_best.pth")["scores"] == {"AP": 9}
    assert sorted(path.stem for path in tmp_path.glob("*.pth")) == ["model_0000002", "model_best", "model_final"]


def test_a_new_run_leaves_an_earlier_one_alone(scenes, undisturbed, capsys):
    before = {path: path.stat().st_mtime_ns for path in undisturbed.rglob("*")}
    assert main(train_arguments(scenes, undisturbed)) == 1
    assert "--resume" in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in undisturbed.rglob("*")} == before


def test_a_full_disk_leaves_the_last_checkpoint_whole(scenes, undisturbed, tmp_path, capsys):
    shutil.copytree(undisturbed, tmp_path, dirs_exist_ok=True)
    partial_path(tmp_path / "model_final.pth").symlink_to("/dev/full")
    assert main(train_arguments(scenes, tmp_path, "train.max_iter=25", flags=["--resume"])) == 1
    assert "model_final.pth: No space left on device" in capsys.readouterr().err
    assert_same_run(tmp_path, undisturbed)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_full_disk_under_the_metrics_gives_a_message(scenes, tmp_path, capsys, ranks):
    (tmp_path / "metrics.json").symlink_to("/dev/full")
    assert main(train_arguments(scenes, tmp_path, flags=[on_ranks(ranks)])) == 1
    assert "No space left on device" in capsys.readouterr().err


def test_no_best_checkpoint_is_chosen_on_a_test_split(scenes, tmp_path):
    shutil.copytree(scenes, data := tmp_path / "data")
    (data / "val").rename(data / "test")
    (data / "annotations/val.json").rename(data / "annotations/test.json")
    assert main(train_arguments(data, tmp_path, "dataset.eval=custom_test")) == 0
    assert list(logged(tmp_path, "bbox/AP")) == [1]
    assert not (tmp_path / "model_best.pth").exists()


POISONED = """
from detectron2.config import LazyConfig
from detectron2.utils import comm
from dome_detr_d2.data import ZoomingMapper

class Poisoned(ZoomingMapper):
    def __call__(self, record, step):
        item = super().__call__(record, step)
        if step.progress >= 0.1 and comm.get_rank() == {rank}:
            item["image"] = item["image"] * float("nan")
        return item

_base = LazyConfig.load("{root}/configs/custom/dome_n.py")
_base.dataloader.train.mapper._target_ = Poisoned
globals().update(_base)
"""


@pytest.mark.parametrize(("ranks", "poisoned_rank"), [(1, 0), (2, 1)])
def test_non_finite_steps_change_nothing_and_many_stop_the_run(scenes, tmp_path, capsys, ranks, poisoned_rank):
    (config := tmp_path / "poisoned.py").write_text(POISONED.format(root=ROOT, rank=poisoned_rank))
    settings = ["train.max_iter=10", "train.checkpointer.period=1", "train.max_skipped_steps=3"]
    assert main(train_arguments(scenes, tmp_path, *settings, config=str(config), flags=[on_ranks(ranks)])) == 1

    assert "3 steps in a row were not finite" in capsys.readouterr().err
    assert "Iteration 1 is skipped" in (tmp_path / "log.txt").read_text()
    before, after = (load(tmp_path / f"model_000000{i}.pth") for i in (0, 2))
    torch.testing.assert_close(after["model"], before["model"], rtol=0, atol=0)
    torch.testing.assert_close(after["training"]["model"], before["training"]["model"], rtol=0, atol=0)
    torch.testing.assert_close(*(x["training"]["optimizer"]["state"] for x in (before, after)), rtol=0, atol=0)


def test_three_ranks_resume_to_the_same_bits(scenes, tmp_path):
    """With two, every order of summing the gradients rounds alike."""
    settings = ["train.max_iter=4", "train.checkpointer.period=2", "dataloader.train.total_batch_size=3"]
    settings += COMPARABLE
    assert main(train_arguments(scenes, tmp_path / "whole", *settings, flags=[on_ranks(3)])) == 0
    (tmp_path / "resumed").mkdir()
    shutil.copy(tmp_path / "whole/model_0000001.pth", tmp_path / "resumed")
    assert main(train_arguments(scenes, tmp_path / "resumed", *settings, flags=[on_ranks(3), "--resume"])) == 0
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")


def test_a_resumed_run_takes_a_new_rate_but_not_a_new_crop_size(scenes, undisturbed, tmp_path, capsys):
    shutil.copytree(undisturbed, tmp_path, dirs_exist_ok=True)
    assert main(train_arguments(scenes, tmp_path, "train.max_iter=25", "dataset.crop_size=64", flags=["--resume"])) == 1
    assert "size was 96 and is 64" in capsys.readouterr().err
    assert main(train_arguments(scenes, tmp_path, "train.max_iter=25", "optimizer.lr=0", flags=["--resume"])) == 0
    before, after = (load(folder / "model_final.pth")["training"] for folder in (undisturbed, tmp_path))
    assert after["iteration"] == 24
    assert torch.equal(after["model"]["projections.0.weight"], before["model"]["projections.0.weight"])


def test_two_runs_cannot_share_a_folder(scenes, tmp_path):
    with RunFolder(tmp_path).locked():
        result = subprocess.run(train_command(scenes, tmp_path), capture_output=True, text=True)
    assert (result.returncode, "Another run is using" in result.stderr) == (1, True)
