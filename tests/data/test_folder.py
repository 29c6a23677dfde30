import json

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog

from dome_detr_d2 import UserError
from dome_detr_d2.data.datasets.catalog import register_folder
from dome_detr_d2.data.datasets.folder import read_folder
from dome_detr_d2.io.pictures import write_picture

from ..helpers import write_coco

BOX = {"image_id": 0, "category_id": 1, "bbox": [2, 3, 10, 8]}


@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("annotations/{}.json", "{}"),
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/{}.json", "images/{}"),
        ("{}/_annotations.coco.json", "{}"),
        ("Labels/My-{}.JSON", "Images/{}"),
    ],
)
def test_layouts(tmp_path, annotations, images):
    for word in ("train", "valid"):
        write_coco(tmp_path / annotations.format(word), tmp_path / images.format(word))
    splits = read_folder(tmp_path).splits
    assert {name: split.records[0]["file_name"] for name, split in splits.items()} == {
        "train": str(tmp_path / images.format("train") / "a.png"),
        "valid": str(tmp_path / images.format("valid") / "a.png"),
    }


@pytest.mark.parametrize("listed", ["C:\\work\\A.PNG", "/home/other/images/a.png"])
def test_another_machines_paths_and_missing_sizes(tmp_path, listed):
    write_coco(tmp_path / "all.json", tmp_path / "images", images=[{"id": "0.0", "file_name": listed}])
    (record,) = read_folder(tmp_path).splits["all"].records
    assert (record["file_name"], record["height"], record["width"]) == (str(tmp_path / "images/a.png"), 30, 40)
    assert len(record["annotations"]) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings(tmp_path, encoding):
    write_coco(path := tmp_path / "all.json", tmp_path, categories={1: "грузовик"})
    path.write_text(json.dumps(json.loads(path.read_text()), ensure_ascii=False), encoding=encoding)
    assert read_folder(tmp_path).splits["all"].classes.names == ("грузовик",)


def test_what_cannot_be_used_is_counted(tmp_path):
    boxes = [BOX | {"image_id": 9}, BOX | {"bbox": [5, 5, 0, 4]}, BOX | {"bbox": [35, 5, 10, 4]}, BOX | {"iscrowd": 1}]
    for split in ("train", "val"):
        write_coco(tmp_path / f"{split}.json", tmp_path / split, names=["a.png", "b.png"], annotations=boxes)
    (tmp_path / "train/b.png").unlink()  # The one in val must not stand in.
    assert read_folder(tmp_path).splits["train"].problems.counts == {
        "boxes of unlisted images, left out": 1,
        "listed images that are not in the folder, left out": 1,
        "boxes with less than a pixel inside the image, not trained on": 1,
        "boxes that leave the image, clipped for training": 1,
        "boxes marked iscrowd or ignore, not trained on": 1,
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"annotations": [BOX, BOX | {"bbox": [1, 2, 3]}]}, r"annotations\[1\]: bbox must be four numbers"),
        ({"annotations": [BOX | {"category_id": 5}]}, "category_id 5 is not among"),
        ({"annotations": [{"image_id": 0, "category_id": 1}]}, r"annotations\[0\] has no 'bbox'"),
        ({"images": [{"id": 0, "file_name": "a.png"}] * 2}, "used twice"),
        ({"images": [{"id": 0, "file_name": "a.png", "width": 30, "height": 40}]}, "is 40x30 when upright"),
        ({"images": [{"id": 0, "file_name": "z.png"}]}, "none of its 1 images, such as z.png"),
        ({"annotations": []}, "has no boxes"),
    ],
)
def test_faults_are_named(tmp_path, changes, message):
    write_coco(tmp_path / "train.json", tmp_path, **changes)
    with pytest.raises(UserError, match=message):
        register_folder(str(tmp_path))


def test_a_folder_without_annotations_shows_the_layout(tmp_path):
    with pytest.raises(UserError, match=r"annotations/train\.json"):
        read_folder(tmp_path)


def test_two_files_for_one_split_are_refused(tmp_path):
    write_coco(tmp_path / "train.json", tmp_path)
    write_coco(tmp_path / "train_old.json", tmp_path)
    with pytest.raises(UserError, match="could be the train split"):
        read_folder(tmp_path)


def test_splits_agree_on_classes_by_name(tmp_path):
    listed = [{"id": 0, "name": "parent"}, {"id": 3, "name": "car"}, {"id": 7, "name": "boat"}]
    write_coco(tmp_path / "train.json", tmp_path / "train", categories={3: "car", 7: "boat"})
    contents = json.loads((tmp_path / "train.json").read_text())
    (tmp_path / "train.json").write_text(json.dumps(contents | {"categories": listed}))
    write_coco(tmp_path / "val.json", tmp_path / "val", categories={1: "Boat"})
    register_folder(str(tmp_path))

    assert MetadataCatalog.get("custom_val").thing_classes == ["car", "boat"]
    assert MetadataCatalog.get("custom_val").thing_dataset_id_to_contiguous_id == {3: 0, 7: 1}
    assert DatasetCatalog.get("custom_val")[0]["annotations"][0]["category_id"] == 1


def test_listed_folders_decide_between_equal_names(tmp_path):
    listed = ["train_station/1.png", "test_site/1.png", "gone/1.png", "gone/2.png", "harbour/2.png"]
    for folder, name in (path.split("/") for path in listed if not path.startswith("gone")):
        images = [{"id": i, "file_name": path} for i, path in enumerate(listed)]
        write_coco(tmp_path / "train.json", tmp_path / folder, names=[name], images=images)
    found = {record["image_id"]: record["file_name"] for record in read_folder(tmp_path).splits["train"].records}
    assert found == {i: str(tmp_path / listed[i]) for i in (0, 1, 4)}


def test_other_files_do_no_harm_but_a_broken_split_is_named(tmp_path):
    for name in ("train", "val", "trainval"):
        write_coco(tmp_path / f"{name}.json", tmp_path / "images")
    (tmp_path / "notes.json").touch()
    write_picture(np.zeros((50, 40, 3), np.uint8), tmp_path / "found/a.png")
    assert read_folder(tmp_path).splits["val"].records[0]["file_name"] == str(tmp_path / "images/a.png")

    (tmp_path / "val.json").write_text('{"images": [], "annotations": []}')
    with pytest.raises(UserError, match=r"val\.json is not a COCO"):
        read_folder(tmp_path)
