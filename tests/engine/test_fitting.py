"""What own-data configs take from the data, and what the checkpoint remembers of it."""

import numpy as np
import pytest

from dome_detr_d2 import Predictor
from dome_detr_d2.cli import main
from dome_detr_d2.data.scenes import make_scene

from ..helpers import load, read_json, train_arguments, write_geotiff


def test_a_deep_multi_band_crowd(tmp_path):
    rgb = make_scene(3, 96, 128).image.astype(np.uint16)
    bands = np.dstack([np.full_like(rgb[..., :2], 60000), 1000 + 10 * rgb[..., ::-1]])
    write_geotiff(tmp_path / "data/a.tif", bands)
    rows = [f"0 {x / 128} {y / 96} 0.02 0.02" for x in range(10, 50, 4) for y in range(10, 50, 4)]
    (tmp_path / "data/a.txt").write_text("\n".join(rows))

    assert main(train_arguments(tmp_path / "data", tmp_path / "run", "dataset.bands=[5,4,3]")) == 0

    saved = load(tmp_path / "run/model_final.pth")
    low, high = saved["preprocessing"]["levels"]
    assert saved["preprocessing"]["bands"] == [5, 4, 3]
    assert [low, high] == pytest.approx([1000 + 10 * rgb.min(), 1000 + 10 * rgb.max()], abs=60)
    assert saved["architecture"]["queries"]["paqi"]["max_queries"] == 200

    predictor = Predictor(tmp_path / "run/model_final.pth", score_threshold=0, device="cpu")
    rendered = np.round((bands[..., 2:] - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
    assert predictor(tmp_path / "data/a.tif").scores.tolist() == predictor(rendered).scores.tolist()

    # Evaluation needs no reminder of either.
    assert (
        main(train_arguments(tmp_path / "data", tmp_path / "run", "dataset.eval=custom_all", flags=["--eval-only"]))
        == 0
    )
    scores = [found["score"] for found in read_json(tmp_path / "run/inference/coco_instances_results.json")]
    assert scores == pytest.approx(predictor(rendered).scores.tolist(), abs=1e-4)


def test_a_budget_on_the_command_line_prevails(scenes, tmp_path):
    assert main(train_arguments(scenes, tmp_path, "dataset.queries_per_object=50", "model.queries.num_queries=7")) == 0
    queries = load(tmp_path / "model_final.pth")["architecture"]["queries"]
    assert (queries["num_queries"], queries["paqi"]["max_queries"]) == (7, 100)
