import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dome_detr_d2.cli import main
from dome_detr_d2.data.datasets.formats.coco import parse_coco
from dome_detr_d2.evaluation import PROTOCOLS, score
from dome_detr_d2.evaluation.evaluator import query_statistics
from dome_detr_d2.io.results import write_visdrone_results
from dome_detr_d2.structures.detections import Detections

from ..helpers import read_json

DATA = Path(__file__).parent / "data"
VISDRONE = DATA / "visdrone"


@pytest.fixture
def scored(tmp_path):
    def run(truth, detections, protocol, *options):
        if isinstance(detections, list):
            (tmp_path / "found.json").write_text(json.dumps(detections))
            detections = tmp_path / "found.json"
        files = [f"--truth={truth}", f"--detections={detections}", f"--json={tmp_path / 'scores.json'}"]
        status = main(["score", *files, f"--protocol={protocol}", *options])
        return read_json(tmp_path / "scores.json") if status == 0 else None

    return run


@pytest.mark.parametrize(
    ("protocol", "tool"), [("visdrone", "dome_detr"), ("visdrone-toolkit", "toolkit"), ("coco", "plain_coco")]
)
def test_visdrones_protocols_give_their_tools_figures(scored, protocol, tool, capsys):
    sizes = f"--image-sizes={VISDRONE / 'image_sizes.json'}"
    scores = scored(VISDRONE / "annotations", VISDRONE / "results", protocol, sizes)
    assert scores["metrics"] == pytest.approx(read_json(VISDRONE / "visdrone_expected.json")[tool]["metrics"], abs=1e-9)
    assert f"Protocol {protocol}," in capsys.readouterr().out


@pytest.mark.parametrize("at_once", [7, 500])
def test_aitod_gives_its_tools_figures(scored, monkeypatch, at_once):
    monkeypatch.setattr("dome_detr_d2.evaluation.coco_core._IMAGES_AT_ONCE", at_once)
    scores = scored(DATA / "aitod_gt.json", DATA / "aitod_dt.json", "aitod")
    assert scores["metrics"] == pytest.approx(read_json(DATA / "aitod_expected.json")["metrics"], abs=1e-9)
    assert scores["per_class"]["swimming-pool"]["AP"] is None


def test_names_prevail_over_ids(scored):
    truth = read_json(DATA / "aitod_gt.json")
    files, names = (
        {item["id"]: item[key] for item in truth[part]}
        for part, key in [("images", "file_name"), ("categories", "name")]
    )
    named = [
        found
        | {"image_id": 1, "file_name": f"x/{files[found['image_id']]}"}
        | {"category_id": 1, "category_name": names[found["category_id"]]}
        for found in read_json(DATA / "aitod_dt.json")
    ]
    assert scored(DATA / "aitod_gt.json", named, "aitod") == scored(
        DATA / "aitod_gt.json", DATA / "aitod_dt.json", "aitod"
    )


def test_rows_may_be_separated_by_spaces(scored, tmp_path):
    for file in shutil.copytree(VISDRONE / "results", tmp_path / "results").iterdir():
        file.write_text(file.read_text().replace(",", " "))
    assert scored(VISDRONE, tmp_path / "results", "visdrone") == scored(VISDRONE, VISDRONE / "results", "visdrone")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 999}, "image_id 999"),
        ({"file_name": "z.png"}, "z.png"),
        ({"category_id": 8}, "category_id 8"),
        ({"category_name": "cat"}, "['cat']"),
        ({"bbox": [1, 2]}, "entry 0"),
        ({"score": float("nan")}, "entry 0"),
    ],
)
def test_detections_that_do_not_fit_the_truth_are_an_error(scored, capsys, change, message):
    assert scored(DATA / "aitod_gt.json", [read_json(DATA / "aitod_dt.json")[0] | change], "aitod") is None
    assert message in capsys.readouterr().err


def test_two_images_detections_are_never_merged(scored, capsys):
    found = read_json(DATA / "aitod_dt.json")[0]
    assert scored(DATA / "aitod_gt.json", [found | {"file_name": f"{x}/00003.png"} for x in "ab"], "aitod") is None
    assert "a/00003.png and for b/00003.png" in capsys.readouterr().err


def test_the_toolkit_asks_for_image_sizes(scored, capsys):
    assert scored(VISDRONE, VISDRONE / "results", "visdrone-toolkit") is None
    assert "--image-sizes" in capsys.readouterr().err


@given(seed=st.integers(0, 10**6), name=st.sampled_from(["coco", "aitod"]))
def test_the_library_agrees_with_pycocotools(seed, name):
    """Coarse boxes and scores make ties, and areas on the edges of the scales."""
    rng, protocol = np.random.default_rng(seed), PROTOCOLS[name]
    objects, count = rng.integers(1, 30), rng.integers(1, 250)
    boxes = 4.0 * np.hstack([rng.integers(8, size=(objects, 2)), rng.choice([0, 1, 2, 4, 8, 24], (objects, 2))])
    images, classes, near = (
        rng.integers(3, size=objects),
        rng.integers(2, size=objects),
        rng.integers(objects, size=count),
    )
    found = Detections(
        images[near], classes[near], boxes[near] + rng.integers(3, size=(count, 4)), rng.integers(9, size=count) / 9
    )
    contents = {
        "info": {},
        "images": [{"id": i, "file_name": f"{i}.png"} for i in range(4)],
        "categories": [{"id": k, "name": str(k)} for k in range(3)],
        "annotations": [
            {"id": i + 1, "image_id": int(images[i]), "category_id": int(classes[i]), "bbox": box}
            | {"area": box[2] * box[3] * rng.choice([1, 0.6]), "iscrowd": int(rng.random() < 0.15)}
            for i, box in enumerate(boxes.tolist())
        ],
    }
    metrics = score(parse_coco(contents, Path()).records, found, ["0", "1", "2"], protocol).metrics

    truth = COCO()
    truth.dataset = contents
    truth.createIndex()
    reference = COCOeval(
        truth, truth.loadRes(np.column_stack([found.images, found.boxes, found.scores, found.classes])), "bbox"
    )
    reference.params.maxDets, reference.params.areaRng = list(protocol.caps), [(0, 1e10), *protocol.scales.values()]
    reference.evaluate()
    reference.accumulate()
    precision, recall = reference.eval["precision"][..., -1], reference.eval["recall"]
    arrays = {"AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
    arrays |= {f"AP{scale}": precision[..., i] for i, scale in enumerate(["", *protocol.scales])}
    arrays |= {f"AR{scale}": recall[..., i, -1] for i, scale in enumerate(protocol.scales, start=1)}
    arrays |= {f"AR{cap}": recall[..., 0, i] for i, cap in enumerate(protocol.caps)}
    expected = {key: values[values > -1].mean() if (values > -1).any() else np.nan for key, values in arrays.items()}
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-9, nan_ok=True)


def test_submission_files_are_sorted_and_never_empty(tmp_path):
    found = Detections(np.zeros(2), np.array([0, 9]), np.array([[1, 2, 3, 4], [5, 6, 7, 8.5]]), np.array([0.2, 0.7]))
    write_visdrone_results([("a", found), ("b", found[:0])], tmp_path)
    rows = np.loadtxt(tmp_path / "a.txt", delimiter=",")
    assert rows.tolist() == [[5, 6, 7, 8.5, 0.7, 10, -1, -1], [1, 2, 3, 4, 0.2, 1, -1, -1]]
    assert np.loadtxt(tmp_path / "b.txt", delimiter=",")[5] == 0


def test_query_statistics():
    statistics = query_statistics(queries=np.array([300, 500]), windows=np.array([1, 7]), objects=np.array([299, 500]))
    assert statistics == {"queries_mean": 400, "queries_std": 100, "windows_mean": 4, "windows_std": 3, "QAR": 0.5}


def test_detections_in_shares_are_refused_and_declared_corners_are_read(scored, capsys):
    found = read_json(DATA / "aitod_dt.json")
    assert scored(DATA / "aitod_gt.json", [x | {"bbox": [0.4, 0.3, 0.2, 0.1]} for x in found], "aitod") is None
    assert "shares" in capsys.readouterr().err
    corners = [
        x | {"bbox": [*x["bbox"][:2], *np.add(x["bbox"][:2], x["bbox"][2:]).tolist()], "bbox_mode": 0} for x in found
    ]
    expected = read_json(DATA / "aitod_expected.json")["metrics"]["AP50"]
    assert scored(DATA / "aitod_gt.json", corners, "aitod")["metrics"]["AP50"] == pytest.approx(expected)


def test_repeated_names_are_told_apart_by_their_folders(scored, tmp_path):
    boxes = [{"image_id": i, "category_id": 1, "bbox": [20 * i, 0, 9, 9]} for i in range(3)]
    images = [{"id": i, "file_name": f"C:\\flight{i}\\1.png"} for i in range(3)]
    truth = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "car"}]}
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    found = [box | {"image_id": 0, "file_name": f"new/flight{i}/1.jpg", "score": 1} for i, box in enumerate(boxes)]
    assert scored(tmp_path / "truth.json", found, "coco")["metrics"]["AP"] == pytest.approx(1)
