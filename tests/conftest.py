import pytest
import torch
from hypothesis import settings

from dome_detr_d2.cli import main
from dome_detr_d2.data.scenes import write_scenes

from .helpers import train_arguments
from .parity.inputs import released_state

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], default="cpu", help="where the tests that take a device run")


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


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
def trained(scenes, tmp_path_factory):
    """The output folder of a run that is just long enough to find some objects."""
    output = tmp_path_factory.mktemp("trained")
    longer = [
        "train.max_iter=100",
        "train.eval_period=50",
        "dataloader.train.total_batch_size=4",
        "train.ema.decay=0.5",
    ]
    assert main(train_arguments(scenes, output, *longer, "train.pictures=True")) == 0
    return output


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A made-up Dome-DETR-S for AI-TOD, in the authors' format."""
    path = tmp_path_factory.mktemp("released") / "aitod-s-best.pth"
    torch.save({"model": released_state("s_aitod")}, path)
    return path
