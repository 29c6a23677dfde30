"""What a machine with GPUs, or without them, is told and does. The GPUs are made up."""

import multiprocessing

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from dome_detr_d2.cli import main
from dome_detr_d2.config import load_config
from dome_detr_d2.engine import building
from dome_detr_d2.engine.trainer import Trainer
from dome_detr_d2.modeling import layers
from dome_detr_d2.utils import devices
from dome_detr_d2.utils.precision import Precision

from .helpers import PAPER_RECIPE, make_model, random_corners, train_arguments, training_input


@pytest.fixture
def machine(monkeypatch):
    def has(gpus=0, driver=False, cuda=None, visible=None):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(devices, "_has_driver", lambda: driver)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return has


@pytest.mark.parametrize(
    ("hardware", "cause"),
    [
        ({"cuda": "12.9"}, "no NVIDIA driver"),
        ({"driver": True}, "is a CPU build"),
        ({"driver": True, "cuda": "13.0"}, "new enough for CUDA 13.0"),
        ({"driver": True, "cuda": "12.9", "gpus": 4}, "sees 4 GPUs"),
        ({"driver": True, "cuda": "12.9", "gpus": 1, "visible": "3"}, "sees 1 GPU, with CUDA_VISIBLE_DEVICES='3'"),
    ],
)
def test_eight_gpus_that_are_not_there_are_an_error_with_its_cause(machine, tmp_path, capsys, hardware, cause):
    machine(**hardware)
    assert main(["train", "--config-file=aitod/dome_s", "--num-gpus=8", f"train.output_dir={tmp_path}"]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert "needs 8 GPUs" in message and cause in message and "train.device=cpu" in message
    assert not list(tmp_path.iterdir())


def test_no_distributed_run_falls_back_to_the_cpu(machine, monkeypatch, capsys):
    machine()
    assert main(["train", "--config-file=aitod/dome_s", "--num-machines=2"]) == 1
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert main(["train", "--config-file=aitod/dome_s"]) == 1
    assert capsys.readouterr().err.count("train.device=cpu") == 2


def test_a_run_names_its_device_first_and_says_why_it_leaves_a_gpu_unused(machine, scenes, tmp_path):
    machine(driver=True)
    assert main(train_arguments(scenes, tmp_path, "train.device=auto", "dataset.eval=null", "train.max_iter=1")) == 0
    warning, named = (tmp_path / "log.txt").read_text().splitlines()[:2]
    assert "WARNING" in warning and "is a CPU build" in warning
    assert "Devices: 1 x cpu" in named


@pytest.mark.parametrize(("name", "allowed"), [("float32", False), ("tf32", True), ("bfloat16", False)])
def test_tf32_is_set_for_convolutions_and_products_alike_and_then_put_back(name, allowed):
    def settings():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    before = settings()
    with Precision(name, "cuda").products():
        assert settings() == (allowed, allowed)
    assert settings() == before


def test_matching_and_losses_have_no_products_for_tf32_to_round():
    seen = set()

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.add(operator.overloadpacket.__name__)
            return operator(*args, **kwargs or {})

    model = make_model(config=PAPER_RECIPE)
    model.criterion.forward = _under(Operators, model.criterion.forward)
    model.decoder.bins.decode = _under(Operators, model.decoder.bins.decode)
    model([training_input(random_corners(40))])
    assert "minimum" in seen and seen.isdisjoint({"mm", "addmm", "bmm", "mv", "convolution", "_cdist_forward"})


def _under(mode, function):
    def call(*arguments):
        with mode():
            return function(*arguments)

    return call


def test_attention_on_a_gpu_leaves_out_cudnn(monkeypatch):
    attend, enabled = layers.F.scaled_dot_product_attention, []

    def spy(*arguments):
        enabled.append((torch.backends.cuda.cudnn_sdp_enabled(), torch.backends.cuda.mem_efficient_sdp_enabled()))
        return attend(*arguments)

    monkeypatch.setattr(layers.F, "scaled_dot_product_attention", spy)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    layers.SelfAttention(8, 2)(torch.rand(1, 3, 8), torch.rand(1, 3, 8))
    assert enabled == [(False, True)] and torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("settings", "images", "shared"),
    [
        ([], 1, True),
        ([], 4, False),
        (["train.sync_batch_norm=always"], 4, True),
        (["train.sync_batch_norm=never"], 1, False),
        (["train.freeze_batch_norm=True"], 1, False),
    ],
)
def test_batch_norm_is_shared_only_between_gpus_with_few_images(monkeypatch, settings, images, shared):
    monkeypatch.setattr(building.comm, "get_world_size", lambda: 8)
    monkeypatch.setattr(nn.Module, "to", lambda self, *_, **__: self)
    cfg = load_config("demo", [*settings, f"dataloader.train.total_batch_size={8 * images}"])
    model = building.for_training(cfg, make_model(), torch.device("cuda"))
    assert {isinstance(x, nn.SyncBatchNorm) for x in model.modules() if hasattr(x, "running_var")} == {shared}


def test_workers_are_forked_before_the_first_exchange_and_never_after(scenes, tmp_path, monkeypatch):
    events, start, build = [], multiprocessing.context.ForkProcess.start, Trainer.__init__
    monkeypatch.setattr(multiprocessing.context.ForkProcess, "start", lambda x: (events.append("fork"), start(x)))
    monkeypatch.setattr(Trainer, "__init__", lambda x, **parts: events.append("DDP") or build(x, **parts))
    workers = [f"dataloader.{name}.num_workers=1" for name in ("train", "test")]
    assert main(train_arguments(scenes, tmp_path, *workers)) == 0
    assert events == ["fork", "DDP"]


def test_workers_run_without_what_macos_lacks(scenes, tmp_path, monkeypatch):
    monkeypatch.delattr("os.sched_getaffinity", raising=False)
    monkeypatch.delattr("signal.sigtimedwait", raising=False)
    assert main(train_arguments(scenes, tmp_path, "dataloader.train.num_workers=2", "dataset.eval=null")) == 0
