import pytest

from dome_detr_d2.cli import main


@pytest.fixture
def predict(trained, tmp_path, device):
    def run(*arguments, output=tmp_path / "out"):
        options = ["--output", output, "--threshold", "0.05", "--device", device]
        return main(["predict", *map(str, [trained / "model_final.pth", *arguments, *options])])

    return run
