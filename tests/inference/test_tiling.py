import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dome_detr_d2.modeling.tiling.grid import Tiling
from dome_detr_d2.modeling.tiling.joining import join_tiles
from dome_detr_d2.structures.detections import Detections


def sightings(boxes, scores=None, classes=None):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    scores, classes = np.array(scores or [0.9] * len(boxes)), np.array(classes or [0] * len(boxes), int)
    return Detections.from_corners(np.zeros(len(boxes), int), classes, boxes, scores)


def joined_from(by_tile, tiling):
    for i, own in enumerate(by_tile):
        own.images[:] = i
    return join_tiles(Detections.join(by_tile), tiling)


def through_tiles(truth, tiling):
    """What comes out if each tile reports exactly what it shows."""
    found = []
    for tile in tiling.tiles:
        origin = tile[[0, 1, 0, 1]]
        visible = truth.clip(origin, tile[[2, 3, 2, 3]]) - origin
        found.append(sightings(visible[(visible[:, 2:] > visible[:, :2]).all(1)]))
    return joined_from(found, tiling).corners


@given(height=st.integers(1, 700), width=st.integers(1, 700), side=st.integers(32, 300))
def test_cores_fill_the_image_and_lie_inside_their_tiles(height, width, side):
    tiling = Tiling.of((height, width), side, overlap=0.25)
    covered = np.zeros((height, width), int)
    for x0, y0, x1, y1 in tiling.cores:
        covered[y0:y1, x0:x1] += 1
    assert (covered == 1).all()
    assert (tiling.tiles[:, 2:] - tiling.tiles[:, :2] == [min(side, width), min(side, height)]).all()
    inner = tiling.tiles != [0, 0, width, height]
    assert (np.abs(tiling.cores - tiling.tiles)[inner] >= side // 8 - 1).all()


@given(seed=st.integers(0, 10**6), cell=st.sampled_from([9, 23, 60, 170]))
def test_the_truth_comes_out_once_and_whole(seed, cell):
    """Objects from tiny to larger than a tile, many of them touching."""
    rng = np.random.default_rng(seed)
    low = np.mgrid[0:340:cell, 0:340:cell].reshape(2, -1).T + rng.integers(20, size=2)
    truth = np.hstack([low, low + np.minimum(rng.integers(2, 2 * cell, low.shape), cell)])

    joined = through_tiles(truth, Tiling.of((390, 411), 100, overlap=0.25))

    assert len(joined) == len(truth)
    assert np.abs(joined[:, None] - truth).max(-1).min(0).max() < 1e-3


def test_a_fragment_taken_for_another_class_is_dropped():
    tiling = Tiling.of((100, 175), 100, overlap=0.25)
    joined = joined_from([sightings([[50, 10, 80, 20]]), sightings([[0, 10, 5, 20]], classes=[1])], tiling)
    assert joined.corners.tolist() == [[50, 10, 80, 20]]


def test_a_confident_box_joins_the_confident_one_not_its_faint_double():
    tiling = Tiling.of((100, 175), 100, overlap=0.25)
    left = sightings([[82, 10, 92, 20], [83, 11, 93, 21]], scores=[0.9, 0.1])
    right = sightings([[7, 10, 17, 20], [8, 11, 18, 21]], scores=[0.1, 0.9])
    np.testing.assert_allclose(joined_from([left, right], tiling).scores, [0.9, 0.1], atol=1e-6)
