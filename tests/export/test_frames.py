"""The steps around an export's tile network, in PyTorch and with a network that returns the truth."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dome_detr_d2.deploy.frames import BLANKS, Cut, Join, Plan
from dome_detr_d2.modeling.tiling.grid import Tiling

from ..inference.test_density_first import scattered, true_density
from ..inference.test_detector import CROPS, Oracle, painted


def through_the_steps(images, settings=CROPS):
    images, density = (
        torch.from_numpy(np.stack(images)),
        torch.from_numpy(np.stack([true_density(x)[0] for x in images])),
    )
    plan = Plan(settings, 0.5)(images, density)
    pixels = Cut(settings)(images, *plan[:2]).numpy()
    pixels[:BLANKS] = 0
    found = Oracle(query_budget=40)(pixels)
    boxes, scores, _, queries, *_ = Join(settings)(images, plan, [*found[:5], torch.zeros(len(pixels))])
    return [sorted(own[kept > 0].round().tolist()) for own, kept in zip(boxes, scores, strict=True)], queries


@given(height=st.integers(1, 700), width=st.integers(1, 700), side=st.sampled_from([0, 32, 100, 160, 333]))
def test_without_a_density_pass_the_tiles_are_the_grids(height, width, side):
    _, tiles, cores, neighbours = Plan(replace(CROPS, tile=side), 0)(torch.zeros(1, height, width, 3))
    grid = Tiling.of((height, width), side, CROPS.overlap)
    np.testing.assert_allclose(torch.hstack([tiles, cores])[BLANKS:], np.hstack([grid.tiles, grid.cores]), atol=1)
    pairs = {(i, j - BLANKS) for i, own in enumerate(neighbours[BLANKS:].tolist()) for j in own if j}
    assert pairs == set(map(tuple, grid.neighbours().tolist()))


@given(scattered())
def test_every_object_comes_out_once_and_exactly(scene):
    size, truth = scene
    assert through_the_steps([painted(truth, size)])[0] == [sorted(truth)]


def test_each_frame_of_a_batch_gets_its_own_objects_and_only_the_tiles_that_they_need():
    truths = [[[20, 30, 390, 60]], [], [[5, 5, 9, 9], [480, 290, 500, 300]]]
    found, tiles = through_the_steps([painted(truth, (300, 500)) for truth in truths])
    assert found == truths
    assert (tiles - torch.tensor([BLANKS, 0, 0])).tolist() == [6, 0, 2]  # Of 28.


@pytest.mark.parametrize("size", [(37, 61), (260, 190)])
@pytest.mark.parametrize("tile", [0, 80, 150])
def test_stretched_tiles_are_pillows_and_their_boxes_are_the_frames(size, tile):
    settings = replace(CROPS, size=[64, 96], stretch=True, tile=tile)
    images = torch.randint(256, (1, *size, 3), dtype=torch.uint8)
    plan = image, tiles, *_ = Plan(settings, 0)(images)
    expected = [settings(images[0, y0:y1, x0:x1].numpy())[0] for x0, y0, x1, y1 in tiles]
    np.testing.assert_allclose(Cut(settings)(images, image, tiles).int(), np.stack(expected), atol=2)  # Two roundings.

    boxes, scores, counts = torch.tensor([0.0, 0, 48, 16]).expand(len(tiles), 2, 4), torch.zeros(len(tiles), 2), image
    scores[BLANKS, 0] = 0.9
    best = Join(settings)(images, plan, [boxes, scores, scores.long(), counts, counts, counts])[0][0, 0]
    torch.testing.assert_close(best, tiles[BLANKS, [0, 1, 2, 3]] * torch.tensor([0, 0, 1 / 2, 1 / 4]))
