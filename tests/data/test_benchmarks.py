import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from hypothesis import given
from hypothesis import strategies as st

from dome_detr_d2 import UserError
from dome_detr_d2.data.benchmarks import register_benchmarks
from dome_detr_d2.data.datasets.formats.visdrone import read_rows
from dome_detr_d2.data.mapper import read_sample

from ..helpers import write_aitod, write_visdrone


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    register_benchmarks()
    return tmp_path


@pytest.mark.parametrize(
    ("name", "shown"), [("aitod_val", "aitodv2_{train"), ("visdrone_val", "VisDrone2019-DET-{train")]
)
def test_a_missing_folder_shows_the_layout(root, name, shown):
    with pytest.raises(UserError, match="DETECTRON2_DATASETS") as error:
        DatasetCatalog.get(name)
    assert shown in str(error.value)


@pytest.mark.parametrize("first_id", [0, 1])
def test_aitod_may_count_from_0_or_1(root, first_id):
    write_aitod(root, "test", first_id)
    assert [item["category_id"] for item in DatasetCatalog.get("aitod_test")[0]["annotations"]] == list(range(8))
    assert MetadataCatalog.get("aitod_test").thing_dataset_id_to_contiguous_id[first_id + 5] == 5


def test_a_benchmark_with_missing_images_is_refused(root):
    write_aitod(root, "test", 0)
    (root / "aitod/images/test/0.png").unlink()
    (write_visdrone(root, "val", images=2) / "images/0000001_d.jpg").unlink()
    for name, missing in [("aitod_test", "0.png"), ("visdrone_val", "0000001_d")]:
        with pytest.raises(UserError, match=missing):
            DatasetCatalog.get(name)


def test_regions_others_and_ignored_boxes_are_not_trained_on(root):
    rows = ["1,1,50,50,0,0,0,0", "60,5,9,9,0,11,0,0", "60,20,9,9,1,11,0,0", "80,5,9,9,0,4,0,0", "9,9,0,3,1,1,0,0"]
    (write_visdrone(root, "train", images=1) / "annotations/0000000_d.txt").write_text(
        "\n".join([*rows, "90,40,5,8,1,10,0,1,"])
    )
    (record,) = DatasetCatalog.get("visdrone_train")
    sample = read_sample(record)
    assert (sample.boxes.tolist(), sample.classes.tolist()) == ([[90, 40, 95, 48]], [9])
    assert (record["height"], record["width"], record["ignored_regions"]) == (120, 200, [[1, 1, 50, 50]])


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2,3,4,1,5,0,0\n6,7,8,9,0.25,10,-1,-1\n",
        "\ufeff1.5,2,3,4,1,5,0,0,\r\n\r\n6, 7, 8, 9, 0.25, 10, -1, -1\r\n,,,,\r\n",
        "1.5 2  3 4 1 5 0 0\r6\t7\t8\t9\t0.25\t10",
        'My results\nx;y;w;h;score;category\n"1.5";2;3;4;1;5\n6;7;8;9;0.25;10.0',
    ],
)
def test_rows_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert read_rows(tmp_path / "a.txt").tolist() == [[1.5, 2, 3, 4, 1, 5], [6, 7, 8, 9, 0.25, 10]]


@pytest.mark.parametrize(
    "row",
    [
        "1,5;2;3;4;1;5",
        "1,5 2 3,5 4 0,9 5 -1 -1",
        "3 0.5 0.5 0.1 0.1",
        "1,2,3,4,1,12",
        ",2,3,4,1,5,0,0",
        "1,2,3,nan,1,1",
    ],
)
def test_a_doubtful_row_names_its_line(tmp_path, row):
    (tmp_path / "a.txt").write_text(f"1,2,3,4,1,5,0,0\n{row}")
    with pytest.raises(UserError, match=r"a\.txt, line 2"):
        read_rows(tmp_path / "a.txt")


@given(st.binary(max_size=60) | st.text('0123456789,; .-"e\n', max_size=60).map(str.encode))
def test_any_bytes_give_rows_or_a_message(tmp_path_factory, contents):
    (path := tmp_path_factory.getbasetemp() / "any.txt").write_bytes(contents)
    try:
        assert np.isfinite(read_rows(path)).all()
    except UserError as error:
        assert "any.txt" in str(error)
