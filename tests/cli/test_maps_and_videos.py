import os

import cv2
import numpy as np
import pytest
from PIL import Image

from dome_detr_d2 import Predictor
from dome_detr_d2.data.scenes import make_scene
from dome_detr_d2.io.video import Video

from ..helpers import read_json, write_geotiff

EARTH = 6378137  # Web Mercator's radius, in metres.


def test_a_geotiff_gives_a_map_at_the_right_coordinates(predict, trained, tmp_path, device):
    image = make_scene(3, 150, 230).image
    write_geotiff(tmp_path / "field.tif", image, crs="EPSG:3857", transform=(0.5, 0, 1e6, 0, -0.5, 6e6))
    assert predict(tmp_path / "field.tif") == 0

    expected = Predictor(trained / "model_final.pth", score_threshold=0.05, device=device)(image[..., ::-1])
    features = read_json(tmp_path / "out/field.tif.geojson")["features"]
    assert len(features) == len(expected) > 0
    longitude, latitude = np.radians([feature["geometry"]["coordinates"][0] for feature in features]).transpose(2, 0, 1)
    x, y = (EARTH * longitude - 1e6) / 0.5, (6e6 - EARTH * np.arctanh(np.sin(latitude))) / 0.5
    corners = np.stack([x.min(1), y.min(1), x.max(1), y.max(1)], axis=1)
    np.testing.assert_allclose(corners, expected.pred_boxes.tensor, atol=0.01)
    assert ((longitude[:, :-1] * np.diff(latitude)).sum(1) > 0).all()  # Anticlockwise.
    assert features[0]["properties"]["score"] == pytest.approx(expected.scores[0].item(), abs=1e-6)


def test_a_cut_off_geotiff_costs_only_itself_and_a_users_map_is_kept(predict, tmp_path, capsys):
    for name in "abc":
        write_geotiff(tmp_path / f"in/{name}.tif", make_scene(3, 300, 130).image)
    (cut := tmp_path / "in/b.tif").write_bytes(cut.read_bytes()[:60_000])
    assert predict(tmp_path / "in") == 1
    assert "b.tif" in capsys.readouterr().err
    assert {found["file_name"] for found in read_json(tmp_path / "out/detections.json")} == {"a.tif", "c.tif"}

    (tmp_path / "out/a.tif.geojson").write_text("{}")
    assert predict(tmp_path / "in/a.tif") == 1
    assert read_json(tmp_path / "out/a.tif.geojson") == {}


def test_a_geotiff_off_the_earth_or_with_an_odd_name_costs_only_its_map(predict, tmp_path):
    image = make_scene(3, 96, 96).image
    write_geotiff(tmp_path / "in/degrees.tif", image, crs="EPSG:4326")
    write_geotiff(tmp_path / "in/far.tif", image, transform=(0.3, 0, 5e9, 0, -0.3, 5e9))
    write_geotiff(good := tmp_path / "in/good.tif", image)
    good.with_name(os.fsdecode(b"caf\xe9.tif")).write_bytes(good.read_bytes())
    assert predict(tmp_path / "in") == 1
    assert [file.name for file in (tmp_path / "out").glob("*.geojson")] == ["good.tif.geojson"]
    assert len({found["file_name"] for found in read_json(tmp_path / "out/detections.json")}) == 3


def test_a_video_gives_a_video_and_detections_by_frame(predict, trained, tmp_path, capsys, device):
    (folder := tmp_path / "in").mkdir()
    frames = [make_scene(seed, 90, 150).image[..., ::-1] for seed in (3, 5, 6)]
    writer = cv2.VideoWriter(str(folder / "clip.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 5, (150, 90))  # Lossless.
    for frame in frames:
        writer.write(frame)
    writer.release()
    Image.fromarray(frames[0]).save(folder / "still.png")
    (folder / "broken.mp4").write_text("not a video")

    assert predict(folder) == 1
    assert "broken.mp4" in capsys.readouterr().err
    results = [found for found in read_json(tmp_path / "out/detections.json") if found["file_name"] == "clip.avi"]
    predictor = Predictor(trained / "model_final.pth", score_threshold=0.05, device=device)
    for i, expected in enumerate(predictor(frames)):
        own = [found for found in results if found["frame"] == i]
        assert [found["score"] for found in own] == pytest.approx(expected.scores.tolist(), abs=1e-5)
        assert (own[0]["image_id"], own[0]["time"]) == (2 + i, i / 5)
    annotated = Video(tmp_path / "out/clip.avi.annotated.mp4")
    assert (annotated.rate, [frame.shape[1] for *_, frame in annotated.frames()]) == (5, [150] * 3)


def test_a_videos_names_need_not_be_utf_8(predict, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 5, (64, 48))
    writer.write(make_scene(3, 48, 64).image)
    writer.release()
    name = os.fsdecode(b"caf\xe9 %d")
    assert predict((tmp_path / "clip.avi").rename(tmp_path / f"{name}.avi"), output=tmp_path / name) == 0
    assert Video(tmp_path / name / f"{name}.avi.annotated.mp4").length == 1
