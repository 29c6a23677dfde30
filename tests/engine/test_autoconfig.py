"""What own-data configs take from the data, and what the checkpoint remembers of it."""

import numpy as np
import pytest
from detectron2.config import instantiate
from detectron2.structures import BoxMode

from dome_detr_d2 import Predictor, UserError
from dome_detr_d2.checkpoint import Checkpoint, describe
from dome_detr_d2.cli import main
from dome_detr_d2.config import Splits, load_config, resolve
from dome_detr_d2.data import mapper
from dome_detr_d2.data.datasets.folder import read_folder
from dome_detr_d2.data.loaders import TrainLoader
from dome_detr_d2.data.scenes import make_scene
from dome_detr_d2.data.transforms.crops import ObjectCrop
from dome_detr_d2.io.images import read_image
from dome_detr_d2.structures.classes import Classes

from ..helpers import load, read_json, resolved, train_arguments, write_geotiff

CAR = Classes(("car",), (1,))


def test_a_deep_multi_band_crowd(tmp_path, device):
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
    log = (tmp_path / "run/log.txt").read_text()
    assert "dataset.crop_size" not in log and "model.queries.paqi.max_queries=200 " in log

    predictor = Predictor(tmp_path / "run/model_final.pth", score_threshold=0, device=device)
    rendered = np.round((bands[..., 2:] - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
    plain = Predictor(tmp_path / "run/model_final.pth", score_threshold=0, bands=[1, 2, 3], device=device)
    expected = plain(rendered).scores.tolist()
    assert predictor(tmp_path / "data/a.tif").scores.tolist() == expected
    with pytest.raises(UserError, match="has 3 bands"):
        predictor(rendered)

    # Evaluation needs no reminder of either.
    assert (
        main(train_arguments(tmp_path / "data", tmp_path / "run", "dataset.eval=custom_all", flags=["--eval-only"]))
        == 0
    )
    scores = [found["score"] for found in read_json(tmp_path / "run/inference/coco_instances_results.json")]
    assert scores == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("images", [2, 3, 50])
def test_levels_span_all_three_bands(tmp_path, images):
    write_geotiff(tmp_path / "a.tif", np.full((30, 30, 3), [100, 2000, 4000], np.uint16))
    cfg = resolved([{"file_name": tmp_path / "a.tif"}] * images)
    assert cfg.dataset.levels == [100, 4000]


def record(*sides, pixels=1000):
    """An image with a square object of each side."""
    boxes = [{"bbox": [0, 0, side, side], "bbox_mode": BoxMode.XYWH_ABS, "category_id": 0} for side in sides]
    return {"file_name": "a.png", "height": pixels, "width": pixels, "annotations": boxes}


def fitted(side, images=3, pixels=1000, overrides=()):
    """The config for images with one object of that side."""
    return resolved([record(side, pixels=pixels)] * images, overrides)


@pytest.mark.parametrize(
    ("side", "crop", "anchor"),
    [(3, 128, 4), (20, 128, 20), (75, 160, 32), (130, 160, 32), (150, 192, 32), (900, 256, 32)],
)
def test_crops_and_anchors_follow_the_objects_and_larger_crops_get_fewer_steps(side, crop, anchor):
    cfg, usual = fitted(side), load_config("custom/dome_n")
    assert (cfg.model.preprocessing.size, cfg.model.queries.anchor_size) == (crop, anchor)
    assert np.sign(cfg.train.max_iter - usual.train.max_iter) == np.sign(usual.dataset.crop_size - crop)


def test_a_fitted_config_keeps_its_length_when_it_is_used_again():
    length = (cfg := fitted(3, overrides=["dataset.crop_size=256"])).train.max_iter
    assert resolve(cfg, Splits(CAR, [record(3)])).train.max_iter == length


@pytest.mark.parametrize("override", ["model.queries.paqi.max_queries=300", "model.queries.paqi=null"])
def test_a_resumed_run_keeps_its_length(override):
    first = fitted(20, overrides=[override])
    preprocessing = instantiate(first.model.preprocessing)
    last = Checkpoint(weights={}, architecture=describe(first.model), classes=CAR, preprocessing=preprocessing)
    again = resolved([record()], [override], last, resume=True)
    assert again.train.max_iter == first.train.max_iter


def test_rare_objects_are_found_and_large_ones_are_shrunk_with_a_warning(monkeypatch):
    monkeypatch.setattr("dome_detr_d2.config.autoconfig.logger.warning", (warnings := []).append)
    records = [record(), record(6)] * 2000
    cfg = resolved(records)
    assert (cfg.model.queries.anchor_size, warnings) == (6, [])
    assert fitted(900).dataset.object_sizes == [76.8]
    assert "3 objects larger than a crop of 256 px" in warnings[0]


@pytest.mark.parametrize(("objects", "patchwork"), [(3, 0.7), (12, 0)])
def test_crops_that_are_full_anyway_are_not_patched(objects, patchwork):
    assert resolved([record(*[9] * objects)] * 3).dataloader.train.mapper.patchwork == patchwork


def test_sizes_are_measured_at_the_usual_resolution(tmp_path):
    records = []
    for metres in (0.1, 0.3, 0.3, 0.6):
        path = tmp_path / f"{metres}.tif"
        write_geotiff(path, np.zeros((9, 9, 3), np.uint8), transform=(metres, 0, 5e5, 0, -metres, 5e6))
        records.append(record(6 / metres) | {"file_name": path})
    for overrides, resolution, size in [([], 0.3, 20), (["dataset.resolution=0.6"], 0.6, 10)]:
        cfg = resolved(records, overrides)
        assert cfg.dataloader.train.mapper.jitter == 1.1
        assert cfg.model.preprocessing.resolution == cfg.dataloader.train.mapper.resolution == resolution
        assert (*cfg.dataset.object_sizes, cfg.model.queries.anchor_size) == pytest.approx([size, size], abs=0.1)
    assert resolved(records, ["dataset.resolution=null"]).model.preprocessing.resolution is None
    assert resolved(records + [record(20)] * 4).model.preprocessing.resolution is None


@pytest.mark.parametrize("setting", ["object_sizes=[5,5]", "object_sizes=[0]", "object_sizes=5", "resolution=fine"])
def test_wrong_scale_settings_are_refused(setting):
    with pytest.raises(UserError, match=setting.partition("=")[0]):
        fitted(20, overrides=[f"dataset.{setting}"])


@pytest.mark.parametrize(("photos", "times"), [(0, 1), (4, 1), (12, 3)])
def test_a_large_split_is_evaluated_less_often(photos, times):
    scored = [{"height": 4000, "width": 6000}] * photos
    cfg = resolved([record()], scored=scored)
    assert cfg.train.eval_period == times * load_config("custom/dome_n").train.eval_period


def test_empty_images_take_turns_and_leave_room_for_the_others():
    records = [{"id": i, "annotations": [{}] * (i < 4)} for i in range(20)]
    settings = {"total_batch_size": 6, "num_workers": 0, "most_empty": 1 / 3}
    loader = TrainLoader(dataset=records, mapper=lambda record: record, **settings)
    epochs = [[item["id"] for item in batch] for batch in loader.batches(start=0, stop=60, seed=0)]
    assert all(sorted(epoch)[:4] == [0, 1, 2, 3] and len(set(epoch)) == 6 for epoch in epochs)
    assert {i for epoch in epochs for i in epoch} == set(range(20))


def test_a_users_setting_prevails():
    cfg = fitted(3, overrides=["dataset.crop_size=320", "train.max_iter=7", "model.queries.num_queries=90"])
    assert (cfg.model.preprocessing.size, cfg.train.max_iter) == (320, 7)
    assert (cfg.model.queries.num_queries, cfg.model.queries.paqi.max_queries) == (90, 90)


def test_photos_that_do_not_fit_in_memory_are_used_for_several_steps():
    few, many = (fitted(20, images, pixels=4000).dataloader.train for images in (30, 3000))
    assert (few.mapper.cached_images, few.steps_per_image) == (30, 1)
    assert (many.mapper.cached_images, many.steps_per_image) == (41, 16)


@pytest.mark.parametrize("most_pixels", [1e9, 100], ids=["small", "huge"])
def test_an_image_that_is_used_again_is_read_once_and_cropped_anew(scenes, monkeypatch, most_pixels):
    read = []
    monkeypatch.setattr(mapper, "open_image", lambda path, band_selection: read.append(path) or read_image(path))
    monkeypatch.setattr(mapper, "_MOST_CACHED_PIXELS", most_pixels)
    crops = mapper.TrainingMapper(augmentations=[ObjectCrop(size=32, around_objects=0)], cached_images=2)
    records = read_folder(scenes).splits["train"].records
    loader = TrainLoader(dataset=records, mapper=crops, total_batch_size=2, num_workers=0, steps_per_image=3)
    images = [item["image"].numpy().tobytes() for batch in loader.batches(start=0, stop=6, seed=0) for item in batch]
    assert (len(read), len(set(read)), len(set(images))) == (4, 4, 12)
