"""The whole way from pixels to boxes, with a network that returns the truth."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from dome_detr_d2 import UserError
from dome_detr_d2.io.images import open_image
from dome_detr_d2.modeling.structures import RawOutputs
from dome_detr_d2.modeling.tiling.detector import TiledDetector
from dome_detr_d2.modeling.tiling.preprocessing import Preprocessing

from ..helpers import write_geotiff

CROPS = Preprocessing(size=100, stretch=False, tile=100, overlap=0.25)


class Oracle:
    """Each red value above 1 is one object."""

    batch_pixels = 5 * 100**2

    def __init__(self, query_budget=400, scanner=None):
        self.scanner = scanner
        self.query_budget = query_budget
        self.tiles = 0

    def __call__(self, tiles):
        self.tiles += len(tiles)
        rows = torch.zeros(len(tiles), self.query_budget, 5)
        for own, tile in zip(rows, tiles, strict=True):
            spans = list(filter(None, ndimage.find_objects(tile[..., 0])[1:]))[: self.query_budget]
            own[: len(spans)] = torch.tensor([[x.start, y.start, x.stop, y.stop, 0.9] for y, x in spans]).view(-1, 5)
        ones = torch.ones(len(tiles), dtype=torch.long)
        return RawOutputs(rows[..., :4], rows[..., 4], torch.zeros_like(rows[..., 4]).long(), ones, ones)


class Wasteful(Oracle):
    """Like a trained model, it spends several candidates on each object, so a full budget gives few detections."""

    def __call__(self, tiles):
        found = Oracle(self.query_budget // 4)(tiles)
        return found._replace(cutoff=found.scores[:, -1])


class Cramped(Oracle):
    def __init__(self, room, **options):
        super().__init__(**options)
        self.room, self.batches = room, []

    def __call__(self, tiles):
        self.batches.append(len(tiles))
        if len(tiles) > self.room:
            raise torch.OutOfMemoryError
        return super().__call__(tiles)


def test_batches_shrink_with_the_query_budget_and_when_memory_runs_out():
    images = [painted([(i, 5, i + 9, 20)], (100, 100)) for i in range(9)]
    for network, batches in [(Cramped(2), [5, 2, 2, 1, 2, 2]), (Cramped(9, query_budget=3000), [3, 3, 3])]:
        found = [output["instances"].pred_boxes.tensor.tolist() for output in TiledDetector(network, CROPS)(images)]
        assert (found, network.batches) == ([[[i, 5, i + 9, 20]] for i in range(9)], batches)
    with pytest.raises(UserError, match="too little free memory for one tile of 100 x 100"):
        list(TiledDetector(Cramped(0), CROPS)(images))


def painted(truth, size):
    image = np.ones((*size, 3), np.uint8)
    for value, (x0, y0, x1, y1) in enumerate(truth, start=2):
        image[y0:y1, x0:x1] = value
    return image


def grid(start, count, side):
    """Touching squares."""
    return [[x, y, x + side, y + side] for x, y in start + side * np.mgrid[:count, :count].reshape(2, -1).T]


def found_boxes(output):
    return sorted(output["instances"].pred_boxes.tensor.round(decimals=2).tolist())


def test_objects_on_seams_and_corners_come_out_exactly_for_each_image_in_turn():
    truths = [grid(20, 15, 14), [], [[3, 4, 240, 30], [95, 95, 105, 105]], [[1, 2, 9, 7]]]
    images = map(painted, truths, [(250, 263), (120, 100), (175, 250), (20, 30)])
    assert [found_boxes(output) for output in TiledDetector(Oracle(), CROPS)(images)] == [sorted(x) for x in truths]


def test_a_crowd_beyond_the_query_budget_is_found_in_parts(caplog):
    truth = grid(40, 15, 6)  # Up to 225 objects in a tile.
    (output,) = TiledDetector(Oracle(query_budget=100), CROPS)([painted(truth, (175, 175))])
    assert found_boxes(output) == sorted(truth)
    assert not caplog.text


@pytest.mark.parametrize(("count", "side", "warns"), [(4, 6, False), (6, 14, False), (12, 8, False), (15, 2, True)])
def test_touching_objects_that_use_up_the_candidates_are_all_found_or_warned_of(monkeypatch, count, side, warns):
    warnings, truth = [], grid(2, count, side)
    monkeypatch.setattr("dome_detr_d2.modeling.tiling.detector.log_first_n", lambda *args, **_: warnings.append(args))
    (output,) = TiledDetector(Wasteful(query_budget=120), CROPS)([painted(truth, (100, 100))])
    assert (found_boxes(output) == sorted(truth), bool(warnings)) == (not warns, warns)


def test_a_crowded_tiles_detections_stay_if_its_parts_find_less():
    class BlindInParts(Oracle):
        def __call__(self, tiles):
            found = super().__call__(tiles)
            return found._replace(scores=found.scores * (self.tiles == 1))

    truth = grid(2, 6, 14)
    (output,) = TiledDetector(oracle := BlindInParts(query_budget=100), CROPS)([painted(truth, (100, 100))])
    assert (found_boxes(output), oracle.tiles) == (sorted(truth), 5)


def test_a_benchmarks_image_is_run_once_however_crowded(monkeypatch):
    warnings, oracle = [], Oracle(query_budget=100)
    monkeypatch.setattr("dome_detr_d2.modeling.tiling.detector.log_first_n", lambda *args, **_: warnings.append(args))
    stretched = Preprocessing(size=100, stretch=True, tile=100, overlap=0.25)
    (output,) = TiledDetector(oracle, stretched)([painted(grid(4, 15, 6), (100, 100))])
    assert (oracle.tiles, len(output["instances"]), len(warnings)) == (1, 100, 1)


def test_a_rasters_no_data_is_skipped_and_progress_adds_up(tmp_path):
    truth = grid(20, 5, 14)
    image = painted(truth, (175, 400))
    image[:, 140:] = 255
    write_geotiff(tmp_path / "a.tif", image, nodata=255)
    detector, shares = TiledDetector(oracle := Oracle(), CROPS), []
    detector.on_progress = shares.append
    (output,) = detector([open_image(tmp_path / "a.tif")])
    assert found_boxes(output) == sorted(truth)
    assert (oracle.tiles, sum(shares)) == (4, pytest.approx(1))
