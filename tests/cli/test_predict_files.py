"""What `predict` reads in a folder, and what it does to the folder that it writes into."""

import shutil
import struct

import cv2
import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from dome_detr_d2 import UserError
from dome_detr_d2.data.scenes import make_scene
from dome_detr_d2.inference.outputs import OutputFolder
from dome_detr_d2.io.pictures import write_picture
from dome_detr_d2.io.results import remove_visdrone_results, write_visdrone_results
from dome_detr_d2.io.video import Video
from dome_detr_d2.modeling.structures import Explanation
from dome_detr_d2.structures.detections import Detections
from dome_detr_d2.visualization import draw_detections, draw_explanation

from ..helpers import read_json, write_geotiff

SCENE = make_scene(3, 96, 96).image


def names_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file()}


def test_every_image_of_a_folder_is_read_or_named(predict, tmp_path, capsys):
    for name in "in/a/a.jfif", "in/b.jp2", "in/c.gif", "elsewhere/d.png":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(SCENE).save(tmp_path / name)
    shutil.copy(tmp_path / "elsewhere/d.png", tmp_path / "in/frame_1")
    (tmp_path / "in/notes.txt").write_text("no image")
    (tmp_path / "in/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/0_latest").symlink_to("a")
    assert predict(tmp_path / "in") == 0
    found = {row["file_name"] for row in read_json(tmp_path / "out/detections.json")}
    assert found == {"a/a.jfif", "b.jp2", "linked/d.png"}
    said = capsys.readouterr().err
    assert "c.gif" in said and "frame_1" in said and "notes.txt" not in said

    (tmp_path / "in/unmounted").symlink_to("nowhere")
    assert predict(tmp_path / "in") == 1
    assert "unmounted" in capsys.readouterr().err


def test_a_world_file_gives_a_map_or_the_reason_why_not(predict, tmp_path, capsys):
    pytest.importorskip("rasterio")
    for stem in "ab":
        Image.fromarray(SCENE).save(tmp_path / f"{stem}.png")
        (tmp_path / f"{stem}.pgw").write_text("0.001\n0\n0\n-0.001\n10.0005\n49.9995\n")
    (tmp_path / "a.prj").write_text("EPSG:4326")
    assert predict(tmp_path) == 0
    assert "No map for b.png: it has a position but no coordinate system" in capsys.readouterr().err
    feature = read_json(tmp_path / "out/a.png.geojson")["features"][0]
    x, y, *_ = feature["properties"]["pixel_bbox"]
    assert feature["geometry"]["coordinates"][0][0] == pytest.approx([10 + x / 1000, 50 - y / 1000], abs=1e-6)


@pytest.mark.parametrize(
    "theirs",
    ["[]", "", '[\n{"image_id": 1, "category_id": 1, "bbox": [1.000, 2.000, 3.000, 4.000], "score": 0.500000}\n]\n'],
)
def test_anothers_results_are_never_replaced(predict, scenes, tmp_path, capsys, theirs):
    (tmp_path / "detections.json").write_text(theirs)
    assert predict(scenes / "val/00101.png", output=tmp_path) == 1
    assert "detections.json, which is not ours" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == [theirs]


@pytest.mark.parametrize("by_the_first_release", [False, True])
def test_a_run_removes_what_earlier_ones_drew_and_nothing_else(predict, tmp_path, by_the_first_release):
    for name in "a.tif", 'sub/é "b".tif', "edited.tif":
        write_geotiff(tmp_path / "in" / name, SCENE)
    if not by_the_first_release:  # It has no detections, so the results do not name it.
        write_geotiff(tmp_path / "in/empty.tif", 0 * SCENE, nodata=0)
    assert predict(tmp_path / "in", "--explain") == 0
    out = tmp_path / "out"
    if by_the_first_release:
        (out / ".inputs.json").unlink()
    shutil.copy(out / "a.tif.geojson", out / "kept.geojson")
    (out / "edited.tif.geojson").write_text("{}")
    Image.fromarray(SCENE).save(out / "edited.tif.jpg")

    Image.fromarray(SCENE).save(tmp_path / "in/a.tif")  # It has no place any more.
    assert predict(tmp_path / "in/a.tif") == 0
    assert names_in(out) == {"detections.json", "a.tif.jpg", "kept.geojson", "edited.tif.geojson", "edited.tif.jpg"}

    (tmp_path / "broken.png").write_text("no image")
    assert predict(tmp_path / "broken.png") == 1
    assert {"detections.json", "a.tif.jpg"} < names_in(out)


def test_a_second_run_into_a_folder_is_refused(predict, scenes, tmp_path, capsys):
    with OutputFolder(tmp_path / "out", []).claimed():
        assert predict(scenes / "val/00101.png") == 1
    assert "Another run is writing" in capsys.readouterr().err


def test_only_our_submission_files_are_removed(tmp_path):
    found = Detections(np.zeros(1), np.array([9]), np.array([[-1, 2, 3, 4.5]]), np.array([0.7]))
    write_visdrone_results([("a", found), ("b", found[:0])], tmp_path)
    (tmp_path / "theirs.txt").write_text("1,2,3,4,0.7,10,-1,-1\n")
    remove_visdrone_results(tmp_path)
    assert names_in(tmp_path) == {"theirs.txt"}


def write_video(path, codec):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, (64, 48))
    for i in range(100):
        writer.write(np.roll(SCENE, i, 1)[:48, :64].copy())
    writer.release()
    return path.read_bytes()


def test_a_video_goes_on_after_damaged_frames_and_reports_them(tmp_path):
    contents = write_video(path := tmp_path / "a.mov", "jpeg")
    frames = contents.split(b"\xff\xd8")
    path.write_bytes(b"\xff\xd8".join(frames[:41]) + bytes(len(frames[41]) + 2) + b"\xff\xd8".join([b"", *frames[42:]]))
    video = Video(path)
    expected = [(number, pytest.approx(number / 25)) for number in range(100) if number != 40]
    assert [(number, time) for number, time, _ in video.frames()] == expected
    with pytest.raises(UserError, match="Only 99 of the 100 frames"):
        video.check_frames()


@pytest.mark.parametrize(("name", "status"), [("a.avi", 1), ("a.mkv", 0)])
def test_a_video_that_lacks_its_last_frames_is_reported(predict, tmp_path, capsys, name, status):
    contents = write_video(path := tmp_path / name, "MJPG")
    path.write_bytes(b"\xff\xd8".join(contents.split(b"\xff\xd8")[:-3]))
    assert predict(path) == status
    assert "Only 97 of the 100 frames" in capsys.readouterr().err


def test_a_whole_or_a_trimmed_video_is_no_error(tmp_path):
    contents = write_video(path := tmp_path / "a.mp4", "mp4v")
    assert (len(list((video := Video(path)).frames())), video.check_frames()) == (100, None)
    edit = contents.index(b"elst") + 12  # Its duration in milliseconds, and its start in the track's own unit.
    path.write_bytes(contents[:edit] + struct.pack(">II", 3800, 5 * 512) + contents[edit + 8 :])
    assert len(list((video := Video(path)).frames())) == 95
    assert "trimmed" in video.check_frames()


@pytest.mark.parametrize("size", [(1, 100_000), (100_000, 1), (1, 1)])
def test_an_image_of_any_shape_can_be_drawn(tmp_path, size):
    image, nothing = np.zeros((*size, 3), np.uint8), np.zeros((0, 2))
    found = Instances(size, pred_boxes=Boxes(torch.tensor([[0, 0, 1, 1]])), pred_classes=torch.tensor([0]))
    explanation = Explanation(np.zeros(size, np.float32), np.zeros(size, bool), nothing, nothing, np.ones(size, bool))
    write_picture(draw_detections(image, found, ["car"]), tmp_path / "a.jpg")
    write_picture(draw_explanation(image, found, explanation, ["car"]), tmp_path / "b.jpg")
    assert max(Image.open(tmp_path / "a.jpg").size) >= min(max(size), 50_000)
