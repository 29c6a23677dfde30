import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from detectron2.structures import BoxMode
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dome_detr_d2.data.datasets.folder import read_folder
from dome_detr_d2.data.loaders import TrainLoader
from dome_detr_d2.data.mapper import TrainingMapper
from dome_detr_d2.data.scenes import make_scene
from dome_detr_d2.data.transforms.crops import ObjectCrop, PaddedCrop
from dome_detr_d2.data.transforms.step import Step
from dome_detr_d2.modeling.density_targets import density_target

from ..helpers import random_corners


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """A black 300 x 50 image with one white object."""
    pixels = np.zeros((50, 300, 3), np.uint8)
    pixels[20:26, 200:210] = 255
    Image.fromarray(pixels).save(path := tmp_path_factory.mktemp("image") / "a.png")
    objects = [{"bbox": [200, 20, 10, 6]}, {"bbox": [203, 20, 0, 6]}, {"bbox": [190, 10, 30, 30], "iscrowd": 1}]
    return {"file_name": path, "annotations": [x | {"bbox_mode": BoxMode.XYWH_ABS, "category_id": 2} for x in objects]}


@given(seed=st.integers(0, 10**6))
def test_a_crop_holds_its_object_at_full_resolution(record, seed):
    np.random.seed(seed)
    mapper = TrainingMapper(augmentations=[ObjectCrop(size=64, around_objects=1), T.RandomFlip()])
    item = mapper(record, Step(0.0, 0.0, lambda: record))

    assert item["image"].shape == (3, 64, 64)
    rows, columns = item["image"][0].nonzero().T
    assert item["instances"].gt_boxes.tensor.tolist() == [
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    ]
    assert item["instances"].gt_classes.tolist() == [2]
    assert item["image"][0].flatten()[item["density"].argmax()] == 255


def test_a_crop_drops_slivers_but_not_objects_larger_than_itself():
    boxes = PaddedCrop(100, 100, 50, 50).apply_box(
        np.array([[91, 110, 101, 120], [95, 110, 105, 120], [0, 0, 999, 999]])
    )
    assert boxes.tolist() == [[0, 0, 0, 0], [0, 10, 5, 20], [0, 0, 50, 50]]


def test_the_density_target_is_a_sum_of_cut_off_gaussians():
    corners = torch.cat([random_corners(6, side=40), torch.tensor([[0.0, 0, 50, 40], [3, 3, 3.5, 3.5]])])
    expected = np.zeros((40, 50))
    for x0, y0, x1, y1 in corners.tolist():
        sigmas = [1.2 * max(1, int(side)) for side in (y1 - y0, x1 - x0)]
        radii = [int(np.ceil(int(6 * sigma) / 2)) for sigma in sigmas]
        dy, dx = np.mgrid[-radii[0] : radii[0] + 1, -radii[1] : radii[1] + 1]
        kernel = np.exp(-((dy / sigmas[0]) ** 2 + (dx / sigmas[1]) ** 2) / 2)
        y, x = dy + int((y0 + y1) / 2), dx + int((x0 + x1) / 2)
        inside = (y >= 0) & (y < 40) & (x >= 0) & (x < 50)
        expected[y[inside], x[inside]] += kernel[inside] / kernel.sum()

    np.testing.assert_allclose(density_target(corners, (40, 50)), expected / expected.max(), atol=1e-6)
    assert torch.equal(density_target(corners[:0], (40, 50)), torch.zeros(40, 50))


def test_batches_do_not_depend_on_workers_or_on_where_a_run_starts(scenes):
    def images(start, num_workers, seed=1):
        loader = TrainLoader(
            dataset=read_folder(scenes).splits["train"].records,
            mapper=TrainingMapper(augmentations=[ObjectCrop(size=32, around_objects=0.5), T.RandomFlip()]),
            total_batch_size=5,
            num_workers=num_workers,
        )
        return torch.stack(
            [item["image"] for batch in loader.batches(start=start, stop=6, seed=seed) for item in batch]
        )

    assert torch.equal(images(0, 0)[10:], images(2, 2))
    assert not torch.equal(images(0, 0), images(0, 0, seed=2))


def test_scenes_are_seeded_and_range_from_empty_to_crowded():
    made = [make_scene(seed) for seed in range(60)]
    sides = np.concatenate([scene.boxes[:, 2:] - scene.boxes[:, :2] for scene in made])
    assert np.array_equal(made[3].image, make_scene(3).image)
    assert (sides.min(), sides.max()) == (3, 30)
    assert min(len(scene.boxes) for scene in made) == 0
    assert max(len(scene.boxes) for scene in made) > 80


def test_background_crops_prefer_detail():
    image = np.zeros((64, 640, 3), np.uint8)
    image[::8, :128] = 255
    np.random.seed(0)
    crops = [
        [ObjectCrop(size=64, around_objects=0, tries=n).get_transform(image, []) for _ in range(200)] for n in (1, 3)
    ]
    plain, choosy = (np.mean([crop.x0 < 128 for crop in some]) for some in crops)
    assert (plain, choosy) == pytest.approx((0.25, 1 - 0.75**3), abs=0.08)
