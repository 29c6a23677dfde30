"""Choosing zooms, with a network that knows only squares of about 16 px and a density pass that tells true sizes."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from dome_detr_d2 import UserError
from dome_detr_d2.modeling.tiling.detector import TiledDetector
from dome_detr_d2.modeling.tiling.planning import Scanner
from dome_detr_d2.modeling.tiling.views import Source

from ..helpers import write_geotiff
from .test_detector import CROPS, Oracle

AT_30_CM = replace(CROPS, resolution=0.3)


def pieces(pixels):
    return ndimage.label(pixels[..., 0] > 127)[0]


def true_maps(pixels):
    maps = np.zeros((2, *(-(-side // 8) for side in pixels.shape[:2])), np.float32)
    for y, x in ndimage.find_objects(pieces(pixels)):
        size = np.log2((y.stop - y.start) * (x.stop - x.start) / 16**2) / 2
        maps[:, y.start // 8 : -(-y.stop // 8), x.start // 8 : -(-x.stop // 8)] = [[[1]], [[size]]]
    return maps


class OneScale(Oracle):
    """Like a trained model, it takes pieces of a large object for objects, and misses small ones."""

    largest = 24

    def __init__(self, threshold=0.1, tolerance=0.35):
        super().__init__(scanner=Scanner(true_maps, threshold, tolerance))

    def __call__(self, tiles):
        found = super().__call__(np.stack([1 + pieces(tile)[..., None] for tile in tiles]))
        sides = found.boxes[..., 2:] - found.boxes[..., :2]
        found.boxes[..., 2:] = found.boxes[..., :2] + sides.clamp(max=self.largest)
        return found._replace(scores=found.scores * (sides.amax(2) >= 12))


def squares(side, count=3, origin=0):
    starts = origin + side * (1 + 4 * np.arange(count))
    return np.array([[x, y, x + side, y + side] for x in starts for y in starts])


def picture(truth, size=None):
    image = np.zeros((*(size or [truth.max() + 20] * 2), 3), np.uint8)
    for x0, y0, x1, y1 in truth:
        image[y0:y1, x0:x1] = 255
    return image


def assert_finds(output, truth):
    """Each object once, with every edge within a tenth of its side."""
    found, sides = output["instances"].pred_boxes.tensor.numpy(), (truth[:, 2:] - truth[:, :2]).max(1)
    matches = np.abs(found[:, None] - truth).max(2) <= sides / 10
    assert (len(found), matches.sum(0).tolist()) == (len(truth), [1] * len(truth))


@pytest.mark.parametrize("exhaustive", [False, True])
@pytest.mark.parametrize("side", [8, 11, 16, 24, 32, 64])
def test_an_image_is_zoomed_until_its_objects_have_the_known_size(side, exhaustive):
    (output,) = TiledDetector(OneScale(), CROPS, exhaustive)([image := picture(squares(side))])
    assert_finds(output, squares(side))
    assert (output["scale"], output["doubt"]) == (pytest.approx(16 / side, rel=0.1), None)
    assert output["instances"].image_size == image.shape[:2]


@pytest.mark.parametrize("threshold", [0, 0.1])
def test_small_objects_and_one_larger_than_a_tile_come_out_of_one_image_with_full_progress(threshold):
    truth = np.vstack([squares(16, 6), [[500, 450, 756, 706]], squares(6, 2, origin=420)])
    detector, shares = TiledDetector(OneScale(threshold), CROPS), []
    detector.on_progress = shares.append
    mixed, empty = detector([picture(truth), picture([], (90, 90))])
    assert_finds(mixed, truth)
    assert (mixed["scale"], empty["scale"], len(empty["instances"]), sum(shares)) == (1, 1, 0, pytest.approx(2))


def test_one_large_object_does_not_outvote_a_few_small_ones():
    truth = np.vstack([squares(16, 2), [[200, 200, 328, 328]]])
    (output,) = TiledDetector(OneScale(), CROPS)([picture(truth)])
    assert_finds(output, truth)
    assert output["scale"] == 1


def test_a_further_zoom_takes_no_object_from_the_first_that_it_does_not_look_at():
    class Wider(OneScale):
        largest = 40

    truth = np.vstack([squares(16, 6), [[600, 20, 636, 56]], [[600, 800, 642, 842]]])
    assert_finds(next(TiledDetector(Wider(), CROPS)([picture(truth)])), truth)


def test_an_image_within_the_tolerance_keeps_its_pixels():
    assert next(TiledDetector(OneScale(tolerance=0.5), CROPS)([picture(squares(22))]))["scale"] == 1


def test_a_given_scale_prevails_over_the_resolution_and_the_sizes():
    source = Source(picture(squares(32)), resolution=np.full(2, 0.03))
    assert_finds(next(TiledDetector(OneScale(), AT_30_CM, scale=0.5)([source])), squares(32))
    assert next(TiledDetector(OneScale(), AT_30_CM, scale=1)([source]))["scale"] == 1


@pytest.mark.parametrize("scale", [0, -1, 100, float("nan")])
def test_a_scale_out_of_range_is_refused(scale):
    with pytest.raises(UserError, match="scale must be from 1/64 to 8"):
        TiledDetector(OneScale(), CROPS, scale=scale)


@pytest.mark.parametrize(
    ("crs", "transform", "zoom"),
    [
        ("EPSG:32633", (0.1, 0, 5e5, 0, -0.1, 5e6), (3, 3)),
        ("EPSG:32633", (0.15, 0, 5e5, 0, -0.3, 5e6), (2, 1)),
        ("EPSG:4326", (0.3 / 111_195, 0, 10, 0, -0.3 / 111_195, 60), (2, 1)),  # A degree east is half as long there.
        ("EPSG:3857", (0.3, 0, 0, 0, -0.3, 8_399_738), (2, 2)),  # And Mercator's metres are half a metre.
        ("EPSG:2229", (0.3 / 0.3048 / 3, 0, 6.5e6, 0, -0.3 / 0.3048 / 3, 1.8e6), (3, 3)),  # In feet.
    ],
)
def test_a_stated_resolution_is_undone_and_boxes_stay_in_the_files_pixels(tmp_path, crs, transform, zoom):
    write_geotiff(tmp_path / "a.tif", picture(truth := squares(16) * (zoom * 2)), crs, transform)
    (output,) = TiledDetector(OneScale(tolerance=None), AT_30_CM)([Source.open(tmp_path / "a.tif", AT_30_CM)])
    assert_finds(output, truth)
    assert output["scale"] == pytest.approx(np.prod(zoom) ** -0.5, rel=0.01)


def test_a_stated_resolution_prevails_over_the_sizes_only_if_the_model_has_one():
    source = Source(picture(squares(22)), resolution=np.full(2, 0.302))
    scales = [next(TiledDetector(OneScale(), settings)([source]))["scale"] for settings in (AT_30_CM, CROPS)]
    assert scales == [1, pytest.approx(16 / 22, rel=0.02)]


def test_an_image_beyond_the_range_is_named_and_its_zoom_is_bounded():
    coarse, tiny = Source(picture(squares(16)), "a.tif", np.full(2, 30.0)), Source(picture(squares(3)), "b.jpg")
    a, b = TiledDetector(OneScale(), AT_30_CM)([coarse, tiny])
    assert (a["scale"], b["scale"]) == (4, 4)
    assert a["doubt"].startswith("a.tif: its pixels are 100.0 times as coarse")
    assert b["doubt"].startswith("b.jpg: its objects seem far smaller")
