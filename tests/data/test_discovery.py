"""Which labels, images and splits a folder, a YAML file or a COCO file stands for."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from dome_detr_d2 import UserError
from dome_detr_d2.data.datasets.folder import read_folder

from ..helpers import write_coco
from .test_formats import CAR, OBJECT, write

NAMES = "names: [car]\n"
VOC_CAR = f"<annotation>{OBJECT.format('car', 20, 10, 60, 40)}</annotation>"  # The same box as CAR.


def yolo(**folders):
    """Labelled images, given as the digits that are their stems."""
    pairs = [(folder, stem) for folder, stems in folders.items() for stem in stems]
    return {f"images/{f}/{stem}.jpg": None for f, stem in pairs} | {f"labels/{f}/{stem}.txt": CAR for f, stem in pairs}


def lines(pattern, stems):
    return "".join(f"{pattern.format(stem)}\n" for stem in stems)


def coco(*names, box=(20, 10, 40, 30)):
    images = [{"id": i, "file_name": name} for i, name in enumerate(names)]
    boxes = [{"image_id": i, "category_id": 1, "bbox": box} for i in range(len(names))]
    return json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "car"}]})


def stems(dataset):
    return {name: "".join(Path(x["file_name"]).stem for x in split.records) for name, split in dataset.splits.items()}


def told(dataset):
    return "\n".join(line for own in (dataset, *dataset.splits.values()) for line in own.problems.lines())


TWO = yolo(train="123", val="45")
ALL = yolo(all="12345")
AS_DECLARED = {"train": "123", "val": "45"}


@pytest.mark.parametrize(
    ("files", "yaml"),
    [
        (yolo(val="123", train="45"), "train: images/val\nval: images/train"),
        (yolo(a="12", b="3", c="45"), "train: [images/a, images/b/]\nvalidation: ./images/c"),
        (yolo(**{"a/x": "12", "a/y": "3", "c": "45"}), "train: images/a\nval: images/c\ntest:"),
        (TWO, "path: ../datasets/gone\ntrain: images/train\nval: images/val"),
        (TWO, "path: images\ntrain: train\nval: val"),
        (TWO, "train: C:\\work\\Images\\train\nval: /content/set/images/val"),
        (TWO, "Train: images\\train\nVal: ../images/val"),
        ({f"v2/{name}": text for name, text in TWO.items()}, "path: v2\ntrain: images/train\nval: images/val"),
        (
            ALL | {"a.txt": lines("./images/all/{}.jpg", "123"), "lists/b.txt": lines("/old/images/all/{}.jpg", "45")},
            "train: a.txt\nval: lists/b.txt",
        ),
        (
            yolo(a="12", b="345") | {"more.txt": "images/b/3.jpg", "rest.txt": lines("data/images/b/{}.jpg", "45")},
            "train: [images/a, more.txt]\nval: rest.txt",
        ),
    ],
)
@pytest.mark.parametrize("named", ["", "data.yaml"])
def test_a_yaml_file_decides_the_splits(tmp_path, files, yaml, named):
    dataset = read_folder(write(tmp_path, files | {"data.yaml": f"{NAMES}{yaml}"}) / named)
    root = tmp_path / "v2" if named and "path: v2" in yaml else tmp_path
    assert (stems(dataset), told(dataset), dataset.root) == (AS_DECLARED, "", root)
    assert [split.class_counts().total() for split in dataset.splits.values()] == [3, 2]


@pytest.mark.parametrize(
    ("files", "splits", "problem"),
    [
        (
            TWO | yolo(old="6", train_old="7") | {"data.yaml": f"{NAMES}train: images/train\nval: images/val"},
            AS_DECLARED,
            "images/train_old/ that data.yaml does not give",
        ),
        (ALL | {"data.yaml": f"{NAMES}train: images/all\nval: images/all"}, {"train": "12345"}, "both train and val"),
        (TWO | {"data.yaml": f"{NAMES}train: images\nval: images/val"}, AS_DECLARED, "2 images given for both val"),
        (TWO | {"data.yaml": "nc: 1\ntrain: images/train\nval: images/val\ntest: images/test"}, AS_DECLARED, "test: "),
        (
            TWO | {"images/empty/6.jpg": None, "data.yaml": "nc: 1\ntrain: [images/empty, images/train]"},
            {"train": "6123"},
            "show no objects (first: images/empty/6.jpg)",
        ),
        (
            {"train/images/1.jpg": None, "train/labels/1.txt": CAR}
            | {"data.yaml": f"{NAMES}train: ../train/images\nval: ../valid/images"},
            {"train": "1"},
            "val: ../valid/images",
        ),
        (
            {"validate/images/1.jpg": None, "validate/labels/1.txt": CAR, "data.yaml": f"{NAMES}val: ../valid/images"},
            {"validate": "1"},
            "../valid/images by validate/images",
        ),
        (
            TWO | {"labels_old/train/1.txt": CAR, "data.yaml": f"{NAMES}train: images/train\nval: images/val"},
            AS_DECLARED,
            "labels_old/train/1.txt",
        ),
        (
            ALL
            | {"obj.data": "classes = 1\ntrain = data/a.txt\nvalid = data/test.txt\nnames = data/obj.names"}
            | {"a.txt": lines("data/images/all/{}.jpg", "1239"), "test.txt": lines("data/images/all/{}.jpg", "45")},
            AS_DECLARED,
            "9.jpg in a.txt",
        ),
        (
            yolo(train="123456") | {"train.txt": lines("{}", "123"), "val.txt": lines("{}.jpg", "45")},
            AS_DECLARED,
            "6.jpg",
        ),
        (TWO | {"val.txt": "4\n5", "train_log.txt": "It went well."}, AS_DECLARED, "train_log.txt"),
        (ALL | {"train.txt": "1\n2\n3", "train_few.txt": "1", "val.txt": "4\n5"}, AS_DECLARED, "train_few.txt"),
        (ALL | {"train.txt": "1\n2\n3\n4", "val.txt": "4\n5"}, AS_DECLARED, "kept in val (first: images/all/4.jpg)"),
        (yolo(train_day="12", train_night="3", val="45"), AS_DECLARED, "images/train_day and images/train_night"),
        (TWO | {"images/train/6.heic": ""}, AS_DECLARED, "do not read, left out (first: images/train/6.heic)"),
        (TWO | {"labels/more/9.txt": CAR}, AS_DECLARED, "without an image, left out (first: labels/more/9.txt)"),
        (TWO | {"images/val/4.json": '{"shapes": []}'}, AS_DECLARED, "images/val/4.json"),
        (TWO | {"images/val/4.xml": "<metadata/>", "notes.json": "{"}, AS_DECLARED, "notes.json"),
        (TWO | {"voc/1.xml": VOC_CAR.replace("60", "90")}, AS_DECLARED, "Pascal VOC's format, not used"),
        (TWO | {"classes.txt": "car\nbus"}, AS_DECLARED, "categories without boxes, left out (first: bus)"),
        (TWO | {"classes.txt": "car\nCar", "labels/train/1.txt": f"1{CAR[1:]}"}, AS_DECLARED, "'car' and 'Car'"),
        (TWO | {"labels/val/4.txt": f"1{CAR[1:]}"}, AS_DECLARED, "without a box in the train split (first: 1)"),
        (TWO | {"labels/val/4.txt": "", "labels/val/5.txt": ""}, AS_DECLARED, "splits without boxes (first: val)"),
        (
            dict.fromkeys(f"{i}.jpg" for i in "123456")
            | {"all.json": coco(*(f"{i}.jpg" for i in "12345")), "val.txt": "4\n5"},
            AS_DECLARED,
            "no COCO file lists, left out (first: 6.jpg)",
        ),
        ({"1.jpg": None, "all.json": coco("1.jpg", "1.jpg")}, {"all": "1"}, "listed twice"),
        (
            TWO | {"train.json": coco("1.jpg", "2.jpg", "3.jpg"), "val.json": coco("4.jpg", "5.jpg")},
            AS_DECLARED,
            "5 label files in YOLO's format, not used",
        ),
    ],
)
def test_what_is_left_out_or_guessed_is_named(tmp_path, files, splits, problem):
    dataset = read_folder(write(tmp_path, files))
    assert stems(dataset) == splits
    assert problem in told(dataset)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            ALL | {"train0.txt": "1\n2", "val0.txt": "3", "train1.txt": "3", "val1.txt": "1\n2"},
            "train0.txt, train1.txt",
        ),
        (ALL | {"f0/train.txt": "1\n2", "f0/val.txt": "3", "f1/train.txt": "2\n3", "f1/val.txt": "1"}, "f1/train.txt"),
        (yolo(**{f"fold{k}/{split}": "1" for k in "01" for split in ("train", "val")}), "fold0/train, images/fold1"),
        (TWO | yolo(train_old="6"), "images/train, images/train_old"),
        (yolo(train_station="1", harbour="2"), "train_station suggests"),
        (
            TWO | {"a.yaml": f"{NAMES}train: images/train", "b.yaml": f"{NAMES}train: images/val"},
            r"a\.yaml and .*b\.yaml give different images",
        ),
        (TWO | {"data.yaml": "names: [car, bus]", "labels/classes.txt": "bus\ncar"}, r"data\.yaml and .*classes\.txt"),
        (TWO | {"classes.txt": "1 car\n2 van"}, r"classes\.txt numbers the classes from 1"),
        (TWO | {"data.yaml": f"{NAMES}nc: 2"}, "nc is 2, but names has 1"),
        (TWO | {"data.yaml": "names: {0: car, 0: bus}"}, "the key 0 is given twice"),
        (TWO | {"data.yaml": f"{NAMES}train: images/train\nval: images/vall"}, "images/vall for val"),
        (TWO | {"data.yaml": f"{NAMES}train: images/train\nval: val/images"}, "val/images for val"),
        (TWO | {"data.yaml": f"{NAMES}train: day/images\nval: night/images"}, "day/images and night/images"),
        (
            TWO | {"images/new/6.jpg": None, "data.yaml": f"{NAMES}train: images/train\nval: images/new"},
            "for val has a",
        ),
        (
            TWO | yolo(val="") | {f"labels/val/{i}.txt": "20,10,40,30,1,4,0,0" for i in "45"},
            "VisDrone label files, such as labels/val/4.txt, and the 3 YOLO",
        ),
        (
            TWO
            | {f"labels/val/{i}.txt": "20,10,40,30,1,4,0,0" for i in "45"}
            | {"data.yaml": f"{NAMES}train: images/train\nval: images/val"},
            r"4\.txt, line 1",
        ),
        (TWO | {f"labels/val/{i}.txt": "Not RawOutputs" for i in "45"}, r"4\.txt, line 1"),
        (TWO | {"val.json": coco("4.jpg")}, r"val\.json, and the 5 YOLO label files"),
        (TWO | {"old.json": coco("gone.jpg")}, r"old\.json, and the 5 YOLO label files"),
        (ALL | {f"voc/{i}.xml": VOC_CAR.replace("60", "90") for i in "12345"}, "Pascal VOC label files.*YOLO"),
        ({"1.jpg": None, "a.json": coco("1.jpg"), "b.json": coco("1.jpg")}, r"a\.json and b\.json"),
    ],
)
def test_what_could_be_meant_in_two_ways_is_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read_folder(write(tmp_path, files))


def roboflow(folder):
    parts = [(f"{folder}/{split}", stem) for split, own in (("train", "123"), ("valid", "45")) for stem in own]
    files = {f"{part}/images/{i}.jpg": None for part, i in parts} | {f"{part}/labels/{i}.txt": CAR for part, i in parts}
    return files | {f"{folder}/data.yaml": f"{NAMES}train: ../train/images\nval: ../valid/images"}


PHOTOS = dict.fromkeys(f"images/{i}.jpg" for i in "12345")
NAMED = {"classes.txt": "car"}


@pytest.mark.parametrize(
    "files",
    [
        roboflow("Cars-1"),
        roboflow("downloads/Cars-1"),
        yolo(a="123", b="45") | {"cfg/sets/d.yaml": f"{NAMES}path: ../..\ntrain: images/a\nval: images/b"},
        yolo(a="123", b="45") | NAMED | {"data.yaml": "train: /old/images/a\nval: /old/images/b"},
        ALL
        | {"obj.data": "classes = 1\ntrain = data/a.txt\nvalid = data/b.txt", "obj.names": "car"}
        | {"a.txt": lines("data/images/all/{}.jpg", "123"), "b.txt": lines("data/images/all/{}.jpg", "45")},
        yolo(train="45", val="123") | NAMED | {"train.txt": lines("{}.jpg", "123"), "val.txt": lines("{}", "45")},
        yolo(train="12", val="345") | NAMED | {"train.txt": lines("{}.jpg", "123"), "val.txt": lines("{}", "45")},
        ALL | NAMED | {"train.txt": lines("labels/all/{}.txt", "123"), "val.txt": lines("{}.png", "45")},
        ALL | NAMED | {"val.txt": lines("images/all/{0}.jpg labels/all/{0}.txt", "45")},
        PHOTOS
        | {"all.json": coco(*PHOTOS), "data.yaml": "train: a.txt\nval: b.txt"}
        | {"a.txt": lines("images/{}.jpg", "123"), "b.txt": lines("images/{}.jpg", "45")},
        PHOTOS | {"trainval.json": coco("1.jpg", "2.jpg", "3.jpg"), "test.json": coco("4.jpg", "5.jpg")},
    ],
)
def test_a_declaration_is_followed_wherever_it_lies_and_however_it_is_spelled(tmp_path, files):
    dataset = read_folder(write(tmp_path, files))
    assert (list(stems(dataset).values()), dataset.classes.names, told(dataset)) == (["123", "45"], ("car",), "")


@pytest.mark.parametrize(
    ("files", "unused"),
    [
        ({"yolo/data/other.yaml": "names: [bus]\ntrain: images/train"}, "yolo/data/other.yaml"),
        ({"yolo/data/other.yaml": "names: [bus"}, "other.yaml"),
        ({"data.yaml": "train: images/train\nval: images/val", "val.txt": "1"}, "val.txt"),
    ],
)
def test_a_declaration_that_is_not_followed_is_named(tmp_path, files, unused):
    dataset = read_folder(write(tmp_path, TWO | NAMED | files))
    assert stems(dataset) == AS_DECLARED
    assert unused in told(dataset)


def test_naming_the_file_is_the_way_out_of_a_conflict(tmp_path):
    files = {"data.yaml": f"{NAMES}train: images/train\nval: images/val", "annotations/old.json": coco("4.jpg")}
    files |= {"other.yaml": "names: [bus]\ntrain: images/val", "classes.txt": "boat", "voc/1.xml": VOC_CAR}
    write(tmp_path, TWO | files)
    for named, images, splits, names in [
        ("data.yaml", None, AS_DECLARED, ("car",)),
        ("other.yaml", None, {"train": "45"}, ("bus",)),
        ("annotations/old.json", None, {"all": "4"}, ("car",)),
        ("voc", tmp_path / "images", {"train": "1"}, ("car",)),
    ]:
        dataset = read_folder(tmp_path / named, images)
        assert (stems(dataset), dataset.classes.names, dataset.root) == (splits, names, tmp_path)


@pytest.mark.parametrize(
    "yaml", ["path: {}\ntrain: images/train\nval: images/val", "train: {0}/a.txt\nval: {0}/images/val"]
)
@pytest.mark.parametrize("named", ["", "data.yaml"])
def test_a_yaml_file_may_lie_apart_from_its_data(tmp_path, yaml, named):
    data = write(tmp_path / "test/data", TWO | {"a.txt": lines("./images/train/{}.jpg", "123")})
    dataset = read_folder(write(tmp_path / "my/configs", {"data.yaml": NAMES + yaml.format(data)}) / named)
    assert (stems(dataset), told(dataset)) == (AS_DECLARED, "")
    assert dataset.splits["val"].records[0]["file_name"] == str(data / "images/val/4.jpg")
    assert dataset.splits["train"].class_counts() == {0: 3}


def test_a_copy_whose_yaml_file_leads_to_the_original(tmp_path):
    write(tmp_path / "v1", TWO | {"data.yaml": f"{NAMES}path: {tmp_path}/v1\ntrain: images/train"})
    shutil.copytree(tmp_path / "v1", tmp_path / "v2")
    with pytest.raises(UserError, match=r"v1/images/train, but this folder has .*v2/images/train"):
        read_folder(tmp_path / "v2")
    assert read_folder(tmp_path / "v2/data.yaml").root == tmp_path / "v1"


@pytest.mark.parametrize(
    ("labels", "named"),
    [
        ({"train.json": coco("1.jpg"), "val.json": coco("2.jpg")}, ""),
        ({"train/1.txt": CAR, "val/2.txt": CAR}, ""),
        (
            {
                "labels/train/1.txt": CAR,
                "labels/val/2.txt": CAR,
                "d.yaml": "nc: 1\ntrain: images/train\nval: images/val",
            },
            "d.yaml",
        ),
    ],
)
def test_the_images_may_lie_elsewhere(tmp_path, labels, named):
    images = write(tmp_path / "disk/photos", dict.fromkeys(["train/1.jpg", "val/2.jpg"]))
    dataset = read_folder(write(tmp_path / "my/work", labels | {"previews/1.jpg": None}) / named, images)
    found = [split.records[0]["file_name"] for split in dataset.splits.values()]
    assert (found, dataset.root) == ([str(images / "train/1.jpg"), str(images / "val/2.jpg")], images)


def test_the_images_folder_settles_which_copy_is_meant(tmp_path):
    write(tmp_path, {"rgb/1.jpg": None, "thermal/1.jpg": None, "all.json": coco("1.jpg")})
    with pytest.raises(UserError, match="--images"):
        read_folder(tmp_path)
    (record,) = read_folder(tmp_path, tmp_path / "thermal").splits["all"].records
    assert record["file_name"] == str(tmp_path / "thermal/1.jpg")


@pytest.mark.parametrize("file", ["valid/_annotations.coco.json", "annotations/val.json", "val.json"])
def test_a_coco_file_has_its_folders_root(tmp_path, file):
    write_coco(tmp_path / file, tmp_path / "valid")
    assert read_folder(tmp_path / file).root == read_folder(tmp_path).root == tmp_path


def test_another_flights_frame_never_stands_in_for_a_listed_one(tmp_path):
    files = dict.fromkeys(["a/images/1.jpg", "b/images/2.jpg"]) | {"all.json": coco("b/images/1.jpg", "b/images/2.jpg")}
    assert stems(read_folder(write(tmp_path, files))) == {"all": "2"}


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (["1/2/images/0.jpg", "2/1/images/0.jpg"], ["1/2/labels/0.txt", "2/1/labels/0.txt"]),
        (["a/images/0.jpg", "b/images/0.jpg"], ["a/images/0.txt", "b/labels/0.txt"]),
        (["train_images/0.jpg", "val_images/0.jpg"], ["train_labels/0.txt", "val_labels/0.txt"]),
        (["images/train/a/0.jpg", "images/val/a/1.jpg"], ["labels/0.txt", "labels/1.jpg.txt"]),
    ],
)
def test_each_image_gets_its_own_label_file(tmp_path, images, labels):
    write(tmp_path, dict.fromkeys(images) | {label: f"{i}{CAR[1:]}" for i, label in enumerate(labels)})
    records = [record for split in read_folder(tmp_path).splits.values() for record in split.records]
    assert {x["file_name"]: x["annotations"][0]["category_id"] for x in records} == {
        str(tmp_path / image): i for i, image in enumerate(images)
    }


@pytest.mark.parametrize("text", ["0 car\n1 van", "1: van\n0: car", "# ours\ncar\nvan", "car, van", "['car', 'van']"])
def test_a_list_of_names_may_number_them(tmp_path, text):
    write(tmp_path, {"a.jpg": None, "a.txt": f"{CAR}\n1{CAR[1:]}", "classes.txt": text})
    assert read_folder(tmp_path).classes.names == ("car", "van")


def test_a_number_may_be_part_of_a_name(tmp_path):
    write(tmp_path, {"a.jpg": None, "a.txt": f"{CAR}\n1{CAR[1:]}", "classes.txt": "1 euro\n2 euro"})
    assert read_folder(tmp_path).classes.names == ("1 euro", "2 euro")


def test_other_yaml_files_declare_nothing(tmp_path):
    others = {"run/config.yaml": "train: {max_iter: 5}", "params.yaml": "train: 0.8\nval: 0.2", "model.yaml": "nc: 80"}
    assert stems(read_folder(write(tmp_path, TWO | others))) == AS_DECLARED


def calls(function):
    """How many Python functions it calls, which unlike its time does not depend on the machine."""
    events = []
    sys.setprofile(lambda *_: events.append(None))
    try:
        function()
    finally:
        sys.setprofile(None)
    return len(events)


@pytest.mark.parametrize("kind", ["labels", "lists", "coco"])
def test_work_grows_in_step_with_flights_that_repeat_names(tmp_path, kind):
    def work(flights):
        images = [f"flight{i}/images/0.jpg" for i in range(flights)]
        files = {f"flight{i}/labels/0.txt": CAR for i in range(flights)}
        if kind == "lists":
            files |= {"train.txt": "\n".join(images[1:]), "val.txt": images[0]}
        root = write(
            tmp_path / str(flights), dict.fromkeys(images) | ({"a.json": coco(*images)} if kind == "coco" else files)
        )
        return calls(lambda: read_folder(root))

    assert work(100) < 6 * work(20)


@pytest.mark.parametrize(
    "names", [("trainset", "valset"), ("TrainData", "ValidationData"), ("trainImages", "valImages")]
)
def test_a_splits_word_may_be_joined_to_a_plain_noun(tmp_path, names):
    for name in names:
        (tmp_path / name).mkdir()
        Image.new("RGB", (40, 30)).save(tmp_path / name / "a.png")
        (tmp_path / name / "a.txt").write_text("0 0.5 0.5 0.2 0.2")
    roles = read_folder(tmp_path).by_role()
    files = {role: [record["file_name"] for record in records] for role, records in roles.items()}
    assert files == {"train": [str(tmp_path / names[0] / "a.png")], "val": [str(tmp_path / names[1] / "a.png")]}
