"""What ./run decides to build, in a copy of it beside stand-ins for micromamba and nvidia-smi."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from .helpers import ROOT

CPU, CUDA = "environment.yml ''", "environment-cuda.yml '12.9'"
TOOLS = {
    "micromamba": """
        if [ "$3" = --dry-run ]; then test "$FAILS" != solve; exit; fi
        echo "${7##*/} '${CONDA_OVERRIDE_CUDA-unset}'" >> builds
        mkdir -p "$5/bin"
        printf '#!/bin/sh\\n' > "$5/bin/python"
        chmod +x "$5/bin/python"
        test "$FAILS" != install
    """,
    "nvidia-smi": """
        touch asked
        if [ -z "$DRIVER" ]; then echo "NVIDIA-SMI has failed"; exit 9; fi
        printf '%s\\n' "$DRIVER" "$DRIVER"
    """,
}


class Checkout:
    def __init__(self, folder: Path):
        self.folder = folder
        for name in ("run", "environment.yml", "environment-cuda.yml", "pyproject.toml", "setup.py"):
            shutil.copy(ROOT / name, folder)
        for name, script in TOOLS.items():
            (folder / name).write_text(f"#!/bin/sh{script}")
            (folder / name).chmod(0o755)

    def run(self, **variables):
        """What this start built. The command must run unless the start fails."""
        (builds := self.folder / "builds").write_text("")
        environment = {"PATH": f"{self.folder}:{os.environ['PATH']}"} | variables
        result = subprocess.run(
            ["./run", "echo", "a  b"], cwd=self.folder, env=environment, capture_output=True, text=True
        )
        self.failed, self.message = result.returncode != 0, result.stderr
        assert result.stdout == ("" if self.failed else "a  b\n")
        return builds.read_text().strip()

    def change(self):
        (self.folder / "pyproject.toml").write_text("changed")


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_it_builds_once_and_again_after_a_failure_or_a_change(checkout):
    assert (checkout.run(FAILS="install"), checkout.failed) == (CPU, True)
    assert [checkout.run(), checkout.run(), checkout.failed] == [CPU, "", False]
    checkout.change()
    assert checkout.run() == CPU


@pytest.mark.parametrize("built_before", [False, True])
@pytest.mark.parametrize(
    "cause",
    [{"DRIVER": "525.60.13"}, {"DRIVER": "580.65"}, {"CONDA_OVERRIDE_CUDA": "12.9"}, {"CONDA_OVERRIDE_CUDA": "13"}],
)
def test_a_driver_or_the_variable_brings_cuda_builds_which_stay(checkout, cause, built_before):
    if built_before:
        assert checkout.run() == CPU
    assert checkout.run(**cause) == CUDA

    (asked := checkout.folder / "asked").unlink(missing_ok=True)
    assert [checkout.run(**cause), checkout.run(), checkout.run(DRIVER="470.82"), checkout.failed] == [""] * 3 + [False]
    assert not asked.exists()
    checkout.change()
    assert [checkout.run(FAILS="install"), checkout.run(), checkout.run()] == [CUDA, CUDA, ""]


def test_cuda_builds_stay_that_the_solver_chose_by_itself(checkout):
    (packages := checkout.folder / ".environment/prefix/conda-meta").mkdir(parents=True)
    (packages / "pytorch-2.10.0-cuda129_mkl_py312_h0_303.json").touch()
    assert checkout.run() == CUDA


def test_an_old_driver_is_named_and_rebuilds_nothing_until_it_is_updated(checkout):
    assert [checkout.run(DRIVER="470.82.01"), checkout.run(DRIVER="470.82.01"), checkout.failed] == [CPU, "", False]
    assert "470 and CUDA 12 needs 525" in checkout.message
    assert checkout.run(DRIVER="570.86.15") == CUDA


def test_without_cuda_builds_to_be_had_it_stops_and_keeps_the_environment(checkout):
    checkout.run()
    assert (checkout.run(DRIVER="570.86.15", FAILS="solve"), checkout.failed) == ("", True)
    assert "CONDA_OVERRIDE_CUDA=12.9" in checkout.message
    assert (checkout.run(), checkout.failed) == ("", False)
    assert (checkout.run(DRIVER="570.86.15", CONDA_OVERRIDE_CUDA=""), checkout.failed) == ("", False)


@pytest.mark.parametrize("version", ["11.8", "yes", "12,9"])
def test_a_version_without_builds_is_refused(checkout, version):
    assert (checkout.run(CONDA_OVERRIDE_CUDA=version), checkout.failed) == ("", True)
    assert f"CONDA_OVERRIDE_CUDA is '{version}'" in checkout.message


def test_the_cuda_environment_differs_only_in_its_builds():
    cpu, cuda = (yaml.safe_load((ROOT / f"environment{kind}.yml").read_text()) for kind in ("", "-cuda"))
    pinned = {spec.split()[0] for spec in cuda["dependencies"] if spec.endswith(" cuda*")}
    assert pinned == {"pytorch", "torchvision", "detectron2"}
    cuda["dependencies"].remove("cuda-version=12")
    assert cuda | {"dependencies": [re.sub(r" (\*|cuda\*)?", "", spec) for spec in cuda["dependencies"]]} == cpu
