import os
import shutil
import subprocess
import sys

from .helpers import ROOT, read_json, train_arguments


def test_the_wheel_trains_and_predicts_outside_the_checkout(scenes, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    left_out = shutil.ignore_patterns(".*", "build", "datasets", "output", "tests", "*.egg-info")
    shutil.copytree(ROOT, source, ignore=lambda folder, names: left_out(folder, names) if folder == str(ROOT) else [])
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
