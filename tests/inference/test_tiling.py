import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from hypothesis import given
from hypothesis import strategies as st

from dome_detr_d2.inference.tiling import Tiling, join_tiles


def instances(boxes, scores=None, classes=None):
    boxes = torch.as_tensor(np.array(boxes), dtype=torch.float32).reshape(-1, 4)
    return Instances(
        (100, 100),
        pred_boxes=Boxes(boxes),
        scores=torch.full((len(boxes),), 0.9) if scores is None else torch.tensor(scores),
        pred_classes=torch.zeros(len(boxes), dtype=torch.long) if classes is None else torch.tensor(classes),
    )


def through_tiles(truth, tiling):
    """What comes out if each tile reports exactly what it shows."""
    found = []
    for tile in tiling.tiles:
        origin = tile[[0, 1, 0, 1]]
        visible = truth.clip(origin, tile[[2, 3, 2, 3]]) - origin
        found.append(instances(visible[(visible[:, 2:] > visible[:, :2]).all(1)]))
    return join_tiles(found, tiling).pred_boxes.tensor.numpy()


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
    joined = join_tiles([instances([[50, 10, 80, 20]]), instances([[0, 10, 5, 20]], classes=[1])], tiling)
    assert joined.pred_boxes.tensor.tolist() == [[50, 10, 80, 20]]


def test_a_confident_box_joins_the_confident_one_not_its_faint_double():
    tiling = Tiling.of((100, 175), 100, overlap=0.25)
    left = instances([[82, 10, 92, 20], [83, 11, 93, 21]], scores=[0.9, 0.1])
    right = instances([[7, 10, 17, 20], [8, 11, 18, 21]], scores=[0.1, 0.9])
    np.testing.assert_allclose(join_tiles([left, right], tiling).scores, [0.9, 0.1], atol=1e-6)
