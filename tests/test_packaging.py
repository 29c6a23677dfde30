import os
import shutil
import subprocess
import sys

import pytest

from .helpers import ROOT, read_json, train_arguments


def test_the_wheel_trains_and_predicts_outside_the_checkout(scenes, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "datasets", "output", "tests", "*.egg-info")
    )
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(source)

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    assert run(sys.executable, "-c", "import dome_detr_d2; print(dome_detr_d2.__file__)").startswith(str(site))
    assert {path.relative_to(site / "dome_detr_d2") for path in site.glob("dome_detr_d2/configs/**/*.py")} == {
        path.relative_to(ROOT) for path in ROOT.glob("configs/**/*.py")
    }
    run(site / "bin/dome-detr", *train_arguments(scenes, "run"))
    run(site / "bin/dome-detr", "predict", "run/model_final.pth", scenes / "train", "--output=out", "--threshold=0")
    assert len({found["file_name"] for found in read_json(tmp_path / "out/detections.json")}) == 12


def test_without_detectron2_the_import_says_how_to_get_it():
    result = subprocess.run(
        [sys.executable, "-S", "-c", "import dome_detr_d2"], cwd=ROOT, capture_output=True, text=True
    )
    assert "conda install -c conda-forge detectron2" in result.stderr


@pytest.fixture
def checkout(tmp_path):
    """./run beside a stand-in for micromamba, which counts its builds and fails while a file called `fail` exists."""
    for name in ("run", "environment.yml", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, tmp_path)
    (tool := tmp_path / "micromamba").write_text(
        '#!/bin/sh\necho >> builds\nmkdir -p "$5/bin"\nln -s /bin/true "$5/bin/python"\ntest ! -e fail\n'
    )
    tool.chmod(0o755)
    return tmp_path


def test_run_builds_once_and_again_after_a_failure_or_a_change(checkout):
    def run():
        environment = os.environ | {"PATH": f"{checkout}:{os.environ['PATH']}"}
        result = subprocess.run(
            ["./run", "echo", "a  b"], cwd=checkout, env=environment, capture_output=True, text=True
        )
        return result.stdout, len((checkout / "builds").read_text())

    (checkout / "fail").touch()
    assert run() == ("", 1)
    (checkout / "fail").unlink()
    assert run() == run() == ("a  b\n", 2)
    (checkout / "environment.yml").write_text("changed")
    assert run() == ("a  b\n", 3)
