"""The same boxes in every format, and as users really save them."""

import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dome_detr_d2 import UserError
from dome_detr_d2.data.datasets.folder import read_folder
from dome_detr_d2.data.datasets.formats import dota, visdrone, voc, yolo
from dome_detr_d2.data.datasets.records import Problems

from ..helpers import write_coco

TRUTH = [("car", [20, 10, 40, 30]), ("van", [100, 50, 10, 20])]  # In an image of 200 x 100.
OBJECT = "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
LABELS = {
    "YOLO": "0 0.2 0.25 0.2 0.3\n1 0.5 0.6 0.52 0.5 0.55 0.7\n",
    "VisDrone": "20,10,40,30,1,4,0,0\n100,50,10,20,1,5,0,1\n",
    "DOTA": "imagesource:GoogleEarth\ngsd:0.27\n30 10 60 20 50 40 20 30 car 0\n100 50 110 50 110 70 100 70 van 1\n",
    "Pascal VOC": "<annotation>\n<filename>other.tif</filename>\n<size><width>200</width><height>100</height></size>\n"
    f"{OBJECT.format('car', 20, 10, 60, 40)}\n{OBJECT.format('van', '100.0', 70, 110, 50)}\n</annotation>\n",
}
CAR = "0 0.2 0.25 0.2 0.3"


def write(root, files):
    """A value of None is an image."""
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if contents is None:
            Image.new("RGB", (200, 100)).save(root / name)
        else:
            (root / name).write_bytes(contents.encode())
    return root


def one_image(root, kind, labels):
    suffix = "xml" if kind == "Pascal VOC" else "txt"
    return write(root, {"images/a.jpg": None, f"labels/a.{suffix}": labels, "classes.txt": "car\nvan"})


def boxes(split, image=0):
    annotations = split.records[image]["annotations"]
    return [(split.classes.names[x["category_id"]], np.round(x["bbox"], 6).tolist()) for x in annotations]


def images_by_split(root):
    splits = read_folder(root).splits
    return {name: [x["file_name"].removeprefix(f"{root}/") for x in split.records] for name, split in splits.items()}


RESAVED = {
    "as it is": lambda text: text,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac": lambda text: text.replace("\n", "\r").rstrip(),
    "empty rows": lambda text: "\n" + text.replace("\n", " \n\n\t\n"),
}


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("resave", RESAVED)
def test_every_format_gives_the_same_boxes(tmp_path, kind, resave):
    dataset = read_folder(one_image(tmp_path, kind, RESAVED[resave](LABELS[kind])))
    assert (dataset.format, boxes(dataset.splits["all"])) == (kind, TRUTH)
    assert not dataset.splits["all"].problems.counts


@pytest.mark.parametrize("kind", ["YOLO", "VisDrone", "DOTA"])
@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", "  "])
def test_separators_and_titles(tmp_path, kind, separator):
    rows = LABELS[kind].replace(",", " ").replace(" ", separator)
    columns = {"YOLO": "class cx cy w h", "VisDrone": "left top width height", "DOTA": "x1 y1 x2 y2 x3 y3 x4 y4"}[kind]
    text = f"Flight 7 of 2024\n{columns.replace(' ', separator)}\n{rows}# the end\n"
    assert boxes(read_folder(one_image(tmp_path, kind, text)).splits["all"]) == TRUTH


def test_letter_case_and_other_scripts_in_names(tmp_path):
    name = "Øre-é-港"
    shouted = LABELS["Pascal VOC"].upper().replace("CAR", "Car").replace("VAN", "фургон")
    files = {f"{name}.JPG": None, f"{unicodedata.normalize('NFD', name).upper()}.XML": shouted}
    split = read_folder(write(tmp_path, files | {"b.png": None, "b.xml": LABELS["Pascal VOC"].replace("van", "car")}))
    assert boxes(split.splits["all"], 1) == [("car", TRUTH[0][1]), ("фургон", TRUTH[1][1])]
    assert split.splits["all"].problems.counts == {"boxes called 'Car', taken as 'car'": 1}


def test_a_yolo_export_with_gaps(tmp_path):
    files = {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 3\nnames: [unused, no, 007]",
        **dict.fromkeys(["train/images/a.jpg", "train/images/b.jpg", "train/images/c.jpg", "validate/images/a.jpg"]),
        "train/labels/a.txt": "2 0.5 0.5 0.1 0.1\n7 0.5 0.5 0.1 0.1\n1 0.99 0.5 0.1 0.1\n1 0.5 0.5 0 0.1",
        "train/labels/b.txt": "",
        "train/labels/gone.txt": CAR,
        "train/labels/#temp": "x",
        "train/images/cut.jpg": "not an image",
        "validate/labels/a.txt": "1 0.5 0.5 0.1 0.1 0.93",
        "README.txt": "Exported by someone.",
    }
    dataset = read_folder(write(tmp_path, files))
    assert (dataset.classes.names, dataset.classes.ids) == (("no", "007"), (1, 2))
    assert {name: len(split.records) for name, split in dataset.splits.items()} == {"train": 3, "validate": 1}
    assert dataset.splits["train"].problems.counts == {
        "images without a label file, which in YOLO's format show no objects": 1,
        "images that cannot be read, left out": 1,
        "label files without an image, left out": 1,
        "boxes of class 7, which has no name, left out": 1,
        "boxes that leave the image, clipped for training": 1,
        "boxes with less than a pixel inside the image, not trained on": 1,
    }


@pytest.mark.parametrize(
    ("images", "labels", "more"),
    [
        (["images/train/1.jpg", "images/val/1.jpg"], ["labels/train/1.txt", "labels/val/1.txt"], {}),
        (["train/1.jpg", "val/1.jpg"], ["train/1.txt", "val/1.txt"], {}),
        (["train/test_site/1.jpg", "val/train_yard/1.jpg"], ["train/test_site/1.txt", "val/train_yard/1.txt"], {}),
        (
            ["img/1.jpg", "img/2.jpg"],
            ["txt/1.txt", "txt/2.txt"],
            {"train.txt": "C:\\x\\1.jpg", "val.txt": "./img/2.jpg"},
        ),
        (
            ["day/images/1.jpg", "night/images/1.jpg"],
            ["day/labels/1.txt", "night/labels/1.txt"],
            {"set.yml": "train: /home/x/day/images\nval: [night]\nnames: {0: car}"},
        ),
        (
            ["JPEGImages/1.jpg", "JPEGImages/2.jpg"],
            ["Annotations/1.xml", "Annotations/2.xml"],
            {
                "SegmentationClass/1.png": None,
                "ImageSets/Main/trainval.txt": "1\n2",
                "ImageSets/Main/val.txt": "2",
                "ImageSets/Main/car_val.txt": "1 -1",
                "ImageSets/Layout/val.txt": "1",
            },
        ),
    ],
)
def test_layouts(tmp_path, images, labels, more):
    contents = {name: LABELS["Pascal VOC"] if name.endswith("xml") else CAR for name in labels}
    write(tmp_path, dict.fromkeys(images) | contents | more)
    assert images_by_split(tmp_path) == {"train": images[:1], "val": images[1:]}


def test_another_flights_image_never_stands_in(tmp_path):
    files = dict.fromkeys(["a/images/1.jpg", "a/images/2.jpg", "b/images/2.jpg"])
    write(tmp_path, files | dict.fromkeys(["a/labels/2.txt", "b/labels/1.txt", "b/labels/2.txt"], CAR))
    split = read_folder(tmp_path).splits["all"]
    assert {x["image_id"]: len(x["annotations"]) for x in split.records} == {
        "a/images/1.jpg": 0,
        "a/images/2.jpg": 1,
        "b/images/2.jpg": 1,
    }


@pytest.mark.parametrize(
    ("kind", "labels", "message"),
    [
        ("YOLO", f"{CAR}\n0 40 25 40 30", r"a\.txt, line 2: coordinates must be shares"),
        ("YOLO", "0 0,2 0,25 0,2 0,3", r"a\.txt, line 1"),
        ("YOLO", "car 0.2 0.25 0.2 0.3", r"a\.txt, line 1"),
        ("YOLO", "0 0.2 0.25\n" + CAR, r"a\.txt, line 1"),
        ("YOLO", "1 0.2 0.25 0.2 0.3\n2 0.2 0.25 0.2 0.3", r"classes\.txt .* count from 1"),
        ("DOTA", LABELS["DOTA"] + "1 2 3 4 5 6 car 0", r"a\.txt, line 5"),
        ("Pascal VOC", LABELS["Pascal VOC"].replace(">60<", ">60,5<"), r"a\.xml, object 1"),
        ("Pascal VOC", LABELS["Pascal VOC"][:-9], r"a\.xml as XML.*line 6"),
        ("Pascal VOC", LABELS["Pascal VOC"].replace(">200<", ">400<"), r"a\.xml says 400x100"),
    ],
)
def test_what_is_ambiguous_names_its_place(tmp_path, kind, labels, message):
    with pytest.raises(UserError, match=message):
        read_folder(one_image(tmp_path, kind, labels))


def test_a_spreadsheets_error_is_not_a_comment(tmp_path):
    with pytest.raises(UserError, match="line 3"):
        read_folder(one_image(tmp_path, "VisDrone", "# checked\n20,10,40,30,1,4,0,0\n#REF!,50,10,20,1,5,0,1\n"))


def test_a_first_row_of_nans_is_not_a_heading(tmp_path):
    with pytest.raises(UserError, match="line 1"):
        read_folder(one_image(tmp_path, "YOLO", f"0 nan nan nan nan\n{CAR}"))


def test_keypoints_are_not_a_polygon(tmp_path):
    write(tmp_path, {"a.jpg": None, "a.txt": f"{CAR} 0.9 0.9", "data.yaml": "kpt_shape: [1, 2]\nnames: [car]"})
    assert boxes(read_folder(tmp_path).splits["all"]) == TRUTH[:1]


def test_cvats_turned_voc_box(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object>"
    labels = f"<annotation>{OBJECT.format('car', 25, 5, 55, 45).replace('</object>', turn)}</annotation>"
    assert boxes(read_folder(one_image(tmp_path, "Pascal VOC", labels)).splits["all"]) == TRUTH[:1]


@pytest.mark.parametrize("listed", ["/data/local-files/?d=site/a%20b.png", "https://example.org/a%20b.png?expires=1"])
def test_label_studios_urls(tmp_path, listed):
    write_coco(tmp_path / "result.json", tmp_path / "images", ["a b.png"], images=[{"id": 0, "file_name": listed}])
    assert read_folder(tmp_path).splits["all"].records[0]["file_name"] == str(tmp_path / "images/a b.png")


def test_a_category_without_a_name_goes_by_its_id(tmp_path):
    write_coco(tmp_path / "labels.json", tmp_path, categories={1: " car ", 2: None, 7: ""})
    assert read_folder(tmp_path).classes.names == ("car", "2", "7")


def test_two_images_for_one_label_file_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"could belong to a\.jpg or a\.png"):
        read_folder(write(tmp_path, {"a.jpg": None, "a.png": None, "a.txt": CAR}))


def test_coco_as_labelling_tools_export_it(tmp_path):
    turned = {"bbox": [10, 10, 8, 4], "attributes": {"rotation": 90.0}, "area": 1}
    outlined = {"bbox": [], "segmentation": [[1, 2, 9, 3, 5, 7]], "ignore": None}
    write_coco(
        tmp_path / "result.json",
        tmp_path / "images",
        names=["a b.png"],
        images=[{"id": "x1", "file_name": "http://localhost:8080/data/upload/1/a%20b.png", "width": None}],
        categories={"boat": "Boat"},
        annotations=[{"image_id": "x1", "category_id": "boat"} | more for more in (turned, outlined)],
    )
    split = read_folder(tmp_path).splits["all"]
    assert boxes(split) == [("Boat", [12, 8, 4, 8]), ("Boat", [1, 2, 8, 5])]
    assert (split.records[0]["image_id"], split.classes.ids) == ("x1", ("boat",))
    assert "area" not in split.records[0]["annotations"][0]


def damaged(text):
    """`text` with a stretch of it replaced."""
    junk = st.text('0123456789,; .-"e\n<>/&[]{}:anf\x00é', max_size=6)
    return st.builds(
        lambda at, cut, new: text[:at] + new + text[at + cut :], st.integers(0, len(text)), st.integers(0, 9), junk
    )


@pytest.mark.parametrize(
    ("reader", "kind"), [(yolo, "YOLO"), (dota, "DOTA"), (visdrone, "VisDrone"), (voc, "Pascal VOC")]
)
@given(data=st.data())
def test_any_label_file_gives_boxes_or_a_message(tmp_path_factory, reader, kind, data):
    (path := tmp_path_factory.getbasetemp() / "any").write_bytes(
        data.draw(st.binary() | damaged(LABELS[kind]).map(str.encode))
    )
    record = {"height": 100, "width": 200, "annotations": []}
    try:
        reader.read_labels(path, record, Problems())
    except UserError as error:
        assert str(path) in str(error)
    assert np.isfinite([annotation["bbox"] for annotation in record["annotations"]]).all()


COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 200}],
    "categories": [{"id": 1, "name": "car"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "iscrowd": 0}],
}


@pytest.mark.parametrize(
    ("name", "text"), [("data.yaml", "train: a\nval: [b]\nnames: {0: car}"), ("a.json", json.dumps(COCO))]
)
@given(data=st.data())
def test_any_description_gives_a_dataset_or_a_message(tmp_path_factory, name, text, data):
    root = write(tmp_path_factory.getbasetemp() / name, {"a.jpg": None, "a.txt": CAR, name: data.draw(damaged(text))})
    try:
        assert len(read_folder(root).classes) == 1
    except UserError as error:
        assert str(root) in str(error)
