"""What is not understood is never skipped, or read as something else."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from dome_detr_d2 import UserError
from dome_detr_d2.data.datasets.folder import read_folder
from dome_detr_d2.data.datasets.records import objects_of
from dome_detr_d2.evaluation import PROTOCOLS, score
from dome_detr_d2.structures.classes import plain_name
from dome_detr_d2.structures.detections import Detections

from ..helpers import write_coco
from .test_formats import CAR, LABELS, OBJECT, TRUTH, boxes, one_image, write

SHIP = "5 5 25 5 25 15 5 15"
VOC_CAR = OBJECT.format("car", 20, 10, 60, 40)


@pytest.mark.parametrize(
    "row",
    [
        "0 np.float64(0.5) np.float64(0.5) np.float64(0.2) np.float64(0.2)",
        "tensor(0.) tensor(0.5) tensor(0.5) tensor(0.2) tensor(0.2)",
        "0 None None None None",
        "0 cx cy w h",
        "car 0.5 0.5",
        "car 10px 20px 30px 40px",
        '{"class": 0, "x": 0.5, "y": 0.5, "w": 0.2, "h": 0.2}',
        f"{CAR} 0.91 1",
        f"{CAR} 1 0.91",
        f"{CAR} 45",
        "0 0.93 0.2 0.25 0.2 0.3",
        "0 1 0.2 0.25 0.2 0.3",
        f"{CAR} -0.7",
        f"{CAR} 0.5 0.5 2 0.6 0.6 2",
        "0 0.1 0.1 0.3 0.1 0.3 0.3 0.1 0.3 0.91",
    ],
)
def test_a_faulty_first_row_is_no_title_and_no_polygon(tmp_path, row):
    with pytest.raises(UserError, match=r"a\.txt, line 1"):
        read_folder(one_image(tmp_path, "YOLO", f"{row}\n{CAR}"))


@pytest.mark.parametrize(
    "text",
    [
        "version https://git-lfs.github.com/spec/v1\noid sha256:abab\nsize 76",
        "<html>Not RawOutputs</html>",
        "20,10,60,40,1,4",
        "0 20 10 60 10 40 4",
        "1,7,20,10,40,3,1,1",
        "20,10,40,30,1,4,0,0\n20,10,60,40,87,4,0,0",
        *(f"{SHIP} ship{rest}" for rest in (" 0.8", " 0.8 0", " 0 0.8", " 87", " 1 0", ":0.8", " 87% 0", " False")),
        "0 0.5 0.5 0.2 0.2 0.91 0.85",
        "0 0.5 0.5 0.2 0.2 0.45 0.45 0.55 0.55",
        "0 0.5 0.5 0.2 0.2 0.45 0.45 1 0 0 0",
        "class xmin ymin xmax ymax\n0 0.4 0.4 0.5 0.5",
        "# class w h cx cy\n0 0.4 0.4 0.5 0.5",
        "x1,y1,x2,y2,score,category,truncation,occlusion\n20,10,60,40,1,4,0,0",
        "1.200;10;40;30;1;4;0;0",
    ],
)
def test_a_file_of_something_else_is_refused(tmp_path, text):
    with pytest.raises(UserError, match=r"a\.txt, line"):
        read_folder(one_image(tmp_path, "YOLO", text))


@pytest.mark.parametrize("top", ["Exported 2024-01-05 10:30:00", "2024 survey, v1.2", "class,x_center,y_center,w,h"])
def test_titles_stay_titles(tmp_path, top):
    assert boxes(read_folder(one_image(tmp_path, "YOLO", f"{top}\n{CAR}")).splits["all"]) == TRUTH[:1]


@pytest.mark.parametrize("text", ["imagesource:GoogleEarth\ngsd:null", "Flight 7\nx1,y1,x2,y2,class", "# nothing"])
def test_headings_alone_mean_no_objects(tmp_path, text):
    write(tmp_path, {"a.jpg": None, "a.txt": f"{SHIP} Boeing 737 0", "b.jpg": None, "b.txt": text})
    split = read_folder(tmp_path).splits["all"]
    assert (boxes(split, 0), boxes(split, 1)) == ([("Boeing 737", [5, 5, 20, 10])], [])


def test_a_triangle_among_polygons_may_touch_the_edge(tmp_path):
    rows = "0 0.1 0.5 0.3 0.5 0.2 1\n0 0.1 0.1 0.3 0.1 0.3 0.4 0.1 0.4"
    assert boxes(read_folder(one_image(tmp_path, "YOLO", rows)).splits["all"]) == [("car", [20, 50, 40, 50]), TRUTH[0]]


@pytest.mark.parametrize("row", ["0 0.30 0.31 0.32 0.31 0.32 0.33 0.30 0.33", "0 0.30 0.31 0.32 0.31 0.31 0.33"])
def test_small_polygons_are_no_boxes_with_more_numbers(tmp_path, row):
    assert boxes(read_folder(one_image(tmp_path, "YOLO", row)).splits["all"]) == [("car", [60, 31, 4, 2])]


@pytest.mark.parametrize("row", ["0 0.{0} 0.7 0.95 0.9", "1{0}0,60,195,90,1,4,0,0"])
def test_rows_of_two_corners_are_refused(tmp_path, row):
    with pytest.raises(UserError, match=r"a\.txt.*two corners"):
        read_folder(write(tmp_path, {"a.jpg": None, "a.txt": "\n".join(map(row.format, (6, 7, 8)))}))


def test_a_faulty_first_row_is_told_in_the_terms_of_the_others_format(tmp_path):
    with pytest.raises(UserError, match="line 1: expected x,y,w,h"):
        read_folder(one_image(tmp_path, "VisDrone", f"NaN,10,40,30,1,4,0,0\n{LABELS['VisDrone']}"))


def test_visdrone_results_as_labels_are_named(tmp_path):
    split = read_folder(one_image(tmp_path, "VisDrone", "20,10,40,30,0.8,4,-1,-1")).splits["all"]
    assert split.problems.counts == {"rows with a detector's score, taken as labels": 1}


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": CAR, "classes.txt": "small\xa0van"},
        {"a.txt": CAR, "data.yaml": "names: [small\xa0van]"},
        {"a.xml": "<annotation>" + VOC_CAR.replace("car", "small\xa0van") + "</annotation>"},
    ],
)
def test_a_no_break_space_in_a_name_is_a_space(tmp_path, files):
    assert read_folder(write(tmp_path, files | {"a.jpg": None})).classes.names == ("small van",)


def test_a_polygon_is_no_box_with_keypoints(tmp_path):
    write(tmp_path, {"a.jpg": None, "a.txt": f"{CAR} 0.1 0.1 0.2 0.2", "data.yaml": "kpt_shape: [1, 2]\nnames: [car]"})
    with pytest.raises(UserError, match="kpt_shape"):
        read_folder(tmp_path)


def test_visdrones_rows_do_not_overrule_other_names(tmp_path):
    write(tmp_path, {"a.jpg": None, "a.txt": LABELS["VisDrone"], "classes.txt": "boat\nbuoy"})
    with pytest.raises(UserError, match=r"classes\.txt names classes such as 'boat'"):
        read_folder(tmp_path)


@pytest.mark.parametrize(
    ("fields", "box"),
    [
        ({"bbox": [20, 10, 30, 25], "bbox_mode": 0}, [20, 10, 10, 15]),
        ({"bbox": [20, 10, 30, 25], "bbox_mode": "BoxMode.XYXY_ABS"}, [20, 10, 10, 15]),
        ({"bbox": [20, 10, 30, 25], "bbox_format": "xyxy"}, [20, 10, 10, 15]),
        ({"bbox": [20, 10, 10, 15], "bbox_mode": 1}, [20, 10, 10, 15]),
        ({"bbox": [20, 10, 8, 4, 90], "bbox_mode": 4}, [18, 6, 4, 8]),
        ({"bbox": [10, 10, 8, 4], "attributes": {"rotation": "90"}}, [12, 8, 4, 8]),
    ],
)
def test_cocos_box_is_read_as_declared(tmp_path, fields, box):
    write_coco(tmp_path / "all.json", tmp_path, annotations=[{"image_id": 0, "category_id": 1} | fields])
    assert boxes(read_folder(tmp_path).splits["all"]) == [("car", box)]


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ([{"bbox": [0.4, 0.3, 0.2, 0.1]}], "shares"),
        ([{"bbox": [2, 3, 4, 5], "bbox_mode": 2}], "bbox_mode"),
        ([{"bbox": [x, 10, x + 5, 15]} for x in (2, 20, 25, 30)], "two corners"),
        ([{"bbox": [x, 2, x + 5, 6], "area": 20} for x in (1, 2, 3)], "two corners"),
        ([{"bbox": "1234"}], "four numbers"),
    ],
)
def test_coco_boxes_that_mean_something_else_are_refused(tmp_path, annotations, message):
    write_coco(
        tmp_path / "all.json", tmp_path, annotations=[{"image_id": 0, "category_id": 1} | x for x in annotations]
    )
    with pytest.raises(UserError, match=rf"all\.json.*{message}"):
        read_folder(tmp_path)


@pytest.mark.parametrize(
    ("inside", "message"),
    [
        (VOC_CAR.replace("object>", "item>"), "outside any <object>"),
        (VOC_CAR.replace("</object>", "<bndbox/></object>"), "one bndbox"),
        (VOC_CAR.replace("</object>", "<name>van</name></object>"), "a name"),
        (VOC_CAR.replace("</bndbox>", "<angle>45</angle></bndbox>"), "angle"),
        (VOC_CAR.replace("</object>", "<difficult>very</difficult></object>"), "difficult"),
        (OBJECT.format("car", 0.1, 0.1, 0.3, 0.4), "shares"),
    ],
)
def test_voc_that_is_not_understood_is_refused(tmp_path, inside, message):
    with pytest.raises(UserError, match=rf"a\.xml.*{message}"):
        read_folder(one_image(tmp_path, "Pascal VOC", f"<annotation>{inside}</annotation>"))


@pytest.mark.parametrize(("flag", "difficult"), [("0.0", False), ("1.0", True), ("True", True), ("", False)])
def test_vocs_difficult_as_scripts_write_it(tmp_path, flag, difficult):
    labels = f"<annotation>{VOC_CAR}</annotation>".replace("</name>", f"</name><difficult>{flag}</difficult>")
    (record,) = read_folder(one_image(tmp_path, "Pascal VOC", labels)).splits["all"].records
    assert record["annotations"][0]["difficult"] is difficult


def test_vocs_objects_may_be_wrapped(tmp_path):
    labels = f"<annotation><objects>{VOC_CAR}</objects></annotation>"
    assert boxes(read_folder(one_image(tmp_path, "Pascal VOC", labels)).splits["all"]) == TRUTH[:1]


@pytest.mark.parametrize("kind", ["Pascal VOC", "DOTA"])
@pytest.mark.parametrize("found", [1, 2])
def test_a_difficult_object_is_trained_on_and_counts_neither_way(tmp_path, kind, found):
    labels = LABELS[kind].replace("van</name>", "van</name><difficult>1</difficult>").replace("van", "car")
    dataset = read_folder(one_image(tmp_path, kind, labels))
    (record,) = dataset.splits["all"].records
    assert len(objects_of(record)) == 2
    assert dataset.problems.counts == {"boxes marked difficult, trained on but not scored": 1}
    both = Detections(
        np.zeros(2, int), np.zeros(2, int), np.array([box for _, box in TRUTH], float), np.array([0.5, 0.9])
    )
    assert score([record], both[:found], ["car"], PROTOCOLS["aitod"]).metrics["AP"] == pytest.approx(1)


def test_only_separators_between_words_do_not_tell_classes_apart():
    assert len(set(map(plain_name, ["A", "A-", "A+", "-A", "A_", "1-2", "12"]))) == 7
    assert len(set(map(plain_name, ["storage-tank 2", "Storage_Tank-2", "storagetank2"]))) == 1


def test_a_repeated_box_is_kept_once(tmp_path):
    split = read_folder(one_image(tmp_path, "YOLO", f"{CAR}\n1{CAR[1:]}\n{CAR}0")).splits["all"]
    assert boxes(split) == [TRUTH[0], ("van", TRUTH[0][1])]
    assert split.problems.lines() == ["1 repeated boxes, left out (first: a.jpg in a.txt)"]


def turned_photos(root, orientation, *photos_boxes):
    """Each is stored and listed as 100 x 40, with its box painted on the stored pixels."""
    for i, (x, y, w, h) in enumerate(photos_boxes):
        image, exif = Image.new("L", (100, 40)), Image.Exif()
        image.paste(255, (x, y, x + w, y + h))
        exif[274] = orientation
        image.save(root / f"{i}.png", exif=exif)
    contents = {
        "images": [{"id": i, "file_name": f"{i}.png", "width": 100, "height": 40} for i in range(len(photos_boxes))],
        "annotations": [{"image_id": i, "category_id": 1, "bbox": box} for i, box in enumerate(photos_boxes)],
        "categories": [{"id": 1, "name": "car"}],
    }
    return write(root, {"all.json": json.dumps(contents)})


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_the_stored_pixels_turn_with_the_photo(tmp_path, orientation):
    split = read_folder(turned_photos(tmp_path, orientation, [70, 5, 20, 10], [2, 3, 8, 6])).splits["all"]
    for record in split.records:
        x, y, w, h = record["annotations"][0]["bbox"]
        assert (x, y, x + w, y + h) == ImageOps.exif_transpose(Image.open(record["file_name"])).getbbox()


def test_boxes_on_the_upright_photo_stay(tmp_path):
    split = read_folder(turned_photos(tmp_path, 6, [5, 70, 20, 10], [2, 3, 8, 6])).splits["all"]
    assert boxes(split, 0) + boxes(split, 1) == [("car", [5, 70, 20, 10]), ("car", [2, 3, 8, 6])]


@pytest.mark.parametrize("others", [[], [[5, 70, 20, 10], [70, 5, 20, 10]]])
def test_boxes_that_fit_either_way_are_refused(tmp_path, others):
    with pytest.raises(UserError, match=r"0\.png is 40x100 when upright.*before or after"):
        read_folder(turned_photos(tmp_path, 6, [2, 3, 8, 6], *others))
