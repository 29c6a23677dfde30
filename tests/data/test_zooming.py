"""Resampled images, and the training crops that are made of them."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from dome_detr_d2.data import TrainLoader, ZoomingMapper
from dome_detr_d2.data.datasets.records import make_annotation
from dome_detr_d2.data.transforms import ObjectCrop
from dome_detr_d2.io import zooming
from dome_detr_d2.io.images import open_image
from dome_detr_d2.io.zooming import Zoomed

from ..helpers import write_geotiff

NOISE = np.random.default_rng(0).integers(0, 256, (120, 152, 3), np.uint8)
ZOOMS, SHARES = st.floats(0.1, 3), st.floats(0, 0.9)


@given(ZOOMS, ZOOMS, SHARES, SHARES, st.sampled_from([2**24, 500]))
def test_any_part_is_that_part_of_the_whole_resized_image(across, down, left, top, pixels_at_once):
    height, width = (zoomed := Zoomed(NOISE, np.array([across, down]))).shape[:2]
    expected = np.asarray(Image.fromarray(NOISE).resize((width, height), Image.Resampling.BICUBIC), int)
    part = np.s_[int(top * height) : int(top * height) + 50, int(left * width) :]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zooming, "_PIXELS_AT_ONCE", pixels_at_once)
        np.testing.assert_allclose(zoomed[part], expected[part], atol=2)


def test_no_data_stays_masked(tmp_path):
    image = np.full((80, 80, 3), 200, np.uint8)
    image[:, 40:] = 0
    write_geotiff(tmp_path / "a.tif", image, nodata=0)
    missing = np.ma.getmaskarray(Zoomed(open_image(tmp_path / "a.tif"), 0.25)[:, :])
    assert (missing.all((0, 2)).tolist(), missing[:, :10].any()) == ([False] * 10 + [True] * 10, False)


@pytest.mark.parametrize(("zoom", "expected"), [(0.6, 200), (0.5, 50), (0.2, 50)])
def test_shrinking_reads_the_overviews(tmp_path, zoom, expected):
    rasterio = pytest.importorskip("rasterio")
    image = np.zeros((3, 401, 403), np.uint8)
    image[:, 200:, 100:] = 50
    write_geotiff(tmp_path / "a.tif", image.transpose(1, 2, 0))
    with rasterio.open(tmp_path / "a.tif", "r+") as file:
        file.build_overviews([2, 4])
    with rasterio.open(tmp_path / "a.tif", "r+") as file:
        file.write(4 * image)  # The overviews stay as they were.
    found = Zoomed(open_image(tmp_path / "a.tif"), zoom)[10:, 5:][..., 0]
    assert found[-1, -1] == expected
    assert np.argwhere(found > expected / 2).min(0) == pytest.approx([200 * zoom - 10, 100 * zoom - 5], abs=1)


def record_of(path, side, metres=None, colour=(255, 0, 0)):
    """With one square in its middle."""
    image, start = np.zeros((400, 400, 3), np.uint8), 200 - side // 2
    image[start : start + side, start : start + side] = colour
    if metres:
        write_geotiff(path, image, transform=(metres, 0, 5e5, 0, -metres, 5e6))
    else:
        Image.fromarray(image).save(path)
    return {"file_name": str(path), "annotations": [make_annotation(np.array([start, start, side, side]), 0)]}


def items_of(records, steps_per_image=1, **settings):
    settings = {"resolution": None, "object_sizes": [16], "jitter": 1.3, "patchwork": 0, "cached_images": 2} | settings
    mapper = ZoomingMapper(augmentations=[ObjectCrop(size=160, around_objects=1)], **settings)
    mapper = pickle.loads(pickle.dumps(mapper))  # As a stock loader's spawned workers get it.
    loader = TrainLoader(
        dataset=records, mapper=mapper, total_batch_size=4, num_workers=0, steps_per_image=steps_per_image
    )
    return [item for batch in loader.batches(0, 15, seed=0) for item in batch]


def whole_sides(items):
    boxes = np.vstack([item["instances"].gt_boxes.tensor for item in items])
    return (boxes[:, 2] - boxes[:, 0])[((boxes > 0) & (boxes < 160)).all(1)]


def test_training_brings_images_to_one_resolution(tmp_path):
    records = [record_of(tmp_path / f"{side}.tif", side, metres=6 / side) for side in (10, 20, 60)]
    sides = whole_sides(items_of(records, resolution=0.3, object_sizes=None))
    assert (len(sides) > 30, sides) == (True, pytest.approx(20, abs=0.2))


@pytest.mark.parametrize(("side", "shown"), [(16, 16), (28, 28), (200, 32), (4, 8)])
def test_the_detector_gets_an_object_within_an_octave_of_its_usual_size_and_the_jitter(tmp_path, side, shown):
    sides = whole_sides(items_of([record_of(tmp_path / "a.png", side)]))
    assert shown / 1.32 < sides.min() < shown / 1.15 < shown * 1.15 < sides.max() < shown * 1.32


@pytest.mark.parametrize(("side", "shown"), [(16, 16), (200, 32)])
def test_the_density_pass_learns_how_far_an_object_is_from_that(tmp_path, side, shown):
    scans = [item["scan"] for item in items_of([record_of(tmp_path / "a.png", side)])]
    pairs = [(*whole_sides([x]), *x["instances"].gt_sizes.tolist()) for x in scans if len(whole_sides([x]))]
    sides, sizes = np.transpose(pairs)
    assert sizes == pytest.approx(np.log2(sides / shown), abs=0.05)
    assert sizes.min() < -1 < 1 < sizes.max()


@pytest.mark.parametrize("steps_per_image", [1, 2])
def test_a_patchworks_boxes_lie_on_its_objects_and_it_reads_other_images_only_if_that_is_cheap(
    tmp_path, steps_per_image
):
    records = [record_of(tmp_path / f"{i}.png", 16, colour=c) for i, c in enumerate([(255, 0, 0), (255, 255, 0)])]
    items, mixed = items_of(records, steps_per_image, patchwork=1), False
    for item in items:
        red, green = item["image"][:2].numpy() > 127
        labelled = np.zeros_like(red)
        for x0, y0, x1, y1 in item["instances"].gt_boxes.tensor.round().int().tolist():
            labelled[y0:y1, x0:x1] = True
        assert not (ndimage.binary_erosion(labelled) & ~red).sum() > 4  # Blur rounds the corners.
        mixed |= green.any() and (ndimage.binary_erosion(red) & ~green).any()
    assert np.mean([len(item["instances"]) for item in items]) > 3
    assert mixed == (steps_per_image == 1)
