import fcntl
import os

import pytest
import torch
from hypothesis import settings

from dome_detr_d2 import UserError
from dome_detr_d2.cli import main
from dome_detr_d2.data.scenes import write_scenes
from dome_detr_d2.utils.devices import choose_device

from .helpers import ROOT, chosen_device, train_arguments
from .parity.inputs import released_state

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

# The other folders need libraries that a GPU machine may lack.
_TAKE_A_DEVICE = {"checkpoint", "cli", "engine", "inference", "modeling", "ops", "parity"}


def pytest_addoption(parser):
    parser.addoption(
        "--device", choices=["cpu", "cuda"], default="cpu", help="cuda runs only the tests that take a device"
    )


def pytest_configure(config):
    """Through the environment, before CUDA and the workers start, so that it holds for the tests' subprocesses too."""
    if config.getoption("numprocesses", None):
        os.environ["OMP_NUM_THREADS"] = "1"
    if config.getoption("--device") == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # The tolerances are float32's.
    try:
        choose_device("cuda")
    except UserError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_ignore_collect(collection_path, config):
    if config.getoption("--device") == "cuda" and collection_path.parent == ROOT / "tests":
        return collection_path.name not in _TAKE_A_DEVICE or None


def pytest_collection_modifyitems(config, items):
    if config.getoption("--device") == "cuda":
        config.hook.pytest_deselected(items=[item for item in items if "device" not in item.fixturenames])
        items[:] = [item for item in items if "device" in item.fixturenames]


@pytest.fixture(scope="session")
def device():
    """A test that uses this, itself or through a fixture, also runs under --device cuda."""
    return chosen_device()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small COCO folder. Tests must not change it."""
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, {"train": range(12), "val": range(100, 121)}, side=128)
    return root


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory, device):
    """The output folder of a run that is just long enough to find some objects. Parallel workers share it."""
    own = tmp_path_factory.getbasetemp()
    output = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "trained"
    longer = [
        "train.max_iter=100",
        "train.eval_period=50",
        "dataloader.train.total_batch_size=4",
        "train.ema.decay=0.5",
    ]
    with output.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            assert main(train_arguments(scenes, output, *longer, "train.pictures=True")) == 0
    return output


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A made-up Dome-DETR-S for AI-TOD, in the authors' format."""
    path = tmp_path_factory.mktemp("released") / "aitod-s-best.pth"
    torch.save({"model": released_state("s_aitod")}, path)
    return path
