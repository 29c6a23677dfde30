"""Several processes: on the CPU, through the same launcher and DDP code as on several GPUs."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dome_detr_d2.cli import main

from ..helpers import PAPER_RECIPE, ROOT, load, logged, on_ranks, read_json, train_arguments, train_command, write_aitod

pytestmark = pytest.mark.usefixtures("device")


def test_eight_processes_train_evaluate_and_resume_the_papers_config(tmp_path, monkeypatch, device):
    """Most ranks get an image without objects, and some get none to evaluate."""
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    for split, images in [("trainval", 12), ("test", 5)]:
        write_aitod(tmp_path, split, 0, images)
    settings = ["model.backbone.weights=random", "dataset.input_size=64", "dataloader.train.num_workers=1"]
    settings += [f"train.output_dir={tmp_path}", f"train.device={device}", "train.pictures=False"]
    for ranks, steps in [(1, 1), (8, 3)]:  # Starting eight takes long, so one takes the first step.
        command = ["train", "--config-file=aitod/dome_s", on_ranks(ranks), "--resume", f"train.max_iter={steps}"]
        assert main([*command, *settings]) == 0
        assert load(tmp_path / "model_final.pth")["training"]["average_updates"] == steps

    log = (tmp_path / "log.txt").read_text()
    assert f"Devices: 8 x {device}" in log and "Starting training from iteration 1" in log
    assert list(logged(tmp_path, "bbox/AP50")) == [0, 2]
    assert len({found["image_id"] for found in read_json(tmp_path / "inference/coco_instances_results.json")}) == 5


@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 1), (1, 21), (2, 3), (4, 2)])
def test_21_images_score_the_same_however_they_are_shared(trained, scenes, tmp_path, ranks, batch_size):
    settings = [f"train.init_checkpoint={trained / 'model_final.pth'}", f"dataloader.test.batch_size={batch_size}"]
    assert main(train_arguments(scenes, tmp_path, *settings, flags=["--eval-only", on_ranks(ranks)])) == 0
    scores, expected = (read_json(folder / "inference/scores.json") for folder in (tmp_path, trained))
    assert expected["metrics"]["AP50"] > 0
    # These two average IoUs, which move when a 4 px box rounds to the next 0.001 px. The others only count matches.
    for name, value in expected["metrics"].items():
        assert scores["metrics"][name] == pytest.approx(value, abs=1e-5 if name in ("oLRP", "oLRP_loc") else 1e-9), name
    assert scores["queries"] == expected["queries"]


@pytest.fixture
def one_step(trained):
    """The settings of a single step whose gradient can be compared: no batch statistics, noise or clipping."""
    return [
        f"train.init_checkpoint={trained / 'model_final.pth'}",
        *["train.max_iter=1", "dataloader.train.total_batch_size=4", "dataset.eval=null"],
        *["train.freeze_batch_norm=True", "model.denoiser=null", "train.clip_norm=1e9", "train.precision=float32"],
    ]


def gradient(output):
    """After one step, Adam's first moment is a tenth of the gradient."""
    moments = load(output / "model_final.pth")["training"]["optimizer"]["state"].values()
    return 10 * torch.cat([moment["exp_avg"].flatten() for moment in moments])


def relative_difference(output, reference):
    return ((gradient(output) - gradient(reference)).norm() / gradient(reference).norm()).item()


def test_two_ranks_give_the_gradient_of_one_under_torchrun_and_on_two_machines(scenes, one_step, tmp_path, device):
    on_ranks(2)
    assert main(train_arguments(scenes, tmp_path / "one", *one_step)) == 0

    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run(
        [*torchrun, ROOT / "train_net.py", *train_arguments(scenes, tmp_path / "torchrun", *one_step)[1:]], check=True
    )
    assert relative_difference(tmp_path / "torchrun", tmp_path / "one") < 1e-4

    with socket.create_server(("127.0.0.1", 0)) as probe:
        shared = ["--num-machines=2", f"--dist-url=tcp://127.0.0.1:{probe.getsockname()[1]}"]
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",") if device == "cuda" else ["", ""]
    machines = [
        subprocess.Popen(
            train_command(scenes, tmp_path / "machines", *one_step, flags=[*shared, f"--machine-rank={rank}"]),
            env=os.environ | {"CUDA_VISIBLE_DEVICES": gpus[rank]},  # Each machine would take the first.
        )
        for rank in range(2)
    ]
    assert [machine.wait(300) for machine in machines] == [0, 0]
    assert relative_difference(tmp_path / "machines", tmp_path / "one") < 1e-4


def test_accumulation_is_exact_for_the_class_and_density_losses_and_close_for_the_rest(scenes, one_step, tmp_path):
    config = tmp_path / "recipe.py"  # For the trained checkpoint's network.
    config.write_text(Path(PAPER_RECIPE).read_text().replace("custom/dome_t", "custom/dome_n"))
    without_boxes = [f"model.criterion.weights.{name}=0" for name in ("l1", "giou", "fgl", "ddf")]
    for name, settings, tolerance in [("exact", without_boxes, 1e-4), ("all", [], 0.2)]:
        for steps in (1, 4):
            arguments = [*one_step, *settings, f"train.accumulation_steps={steps}"]
            assert main(train_arguments(scenes, tmp_path / f"{name}{steps}", *arguments, config=str(config))) == 0
        assert relative_difference(tmp_path / f"{name}4", tmp_path / f"{name}1") < tolerance


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_follows_the_float32_gradient(scenes, one_step, tmp_path, precision):
    for name in ("float32", precision):
        assert main(train_arguments(scenes, tmp_path / name, *one_step, f"train.precision={name}")) == 0
    mixed, full = gradient(tmp_path / precision), gradient(tmp_path / "float32")
    assert not torch.equal(mixed, full)
    assert torch.cosine_similarity(mixed, full, dim=0) > 0.8
    assert mixed.norm().item() == pytest.approx(full.norm().item(), rel=0.3)


def test_a_mistake_on_every_rank_is_reported_once(scenes, tmp_path):
    command = train_command(scenes, tmp_path, "dataloader.train.total_batch_size=3", flags=[on_ranks(2)])
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.count("must be a positive multiple") == 1
    assert "Traceback" not in result.stderr
