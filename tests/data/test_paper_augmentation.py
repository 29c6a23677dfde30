import numpy as np
import pytest
from detectron2.config import instantiate
from detectron2.structures import BoxMode
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dome_detr_d2.config import load_config
from dome_detr_d2.data.mapper import Sample
from dome_detr_d2.data.mixing import mixup
from dome_detr_d2.data.transforms.step import Step
from dome_detr_d2.data.transforms.views import ColourChange


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """A grey 300 x 200 image with six white squares."""
    pixels = np.full((200, 300, 3), 60, np.uint8)
    boxes = [[x, y, 40, 40] for x in (20, 130, 240) for y in (20, 130)]
    for x, y, w, h in boxes:
        pixels[y : y + h, x : x + w] = 255
    Image.fromarray(pixels).save(path := tmp_path_factory.mktemp("image") / "a.png")
    return {
        "file_name": path,
        "annotations": [{"bbox": b, "bbox_mode": BoxMode.XYWH_ABS, "category_id": 0} for b in boxes],
    }


@pytest.fixture(scope="module")
def mappers():
    small = ["dataset.input_size=400"]
    return {
        "aitod": instantiate(load_config("aitod/dome_s", small).dataloader.train.mapper),
        "mosaic": instantiate(
            load_config("visdrone/dome_s", [*small, "dataloader.train.mapper.mixup=0"]).dataloader.train.mapper
        ),
    }


@given(seed=st.integers(0, 10**6), name=st.sampled_from(["aitod", "mosaic"]))
def test_boxes_follow_their_objects(record, mappers, seed, name):
    np.random.seed(seed)
    item = mappers[name](record, Step(0.1, 0.5, lambda: record))
    for x0, y0, x1, y1 in item["instances"].gt_boxes.tensor.round().long().tolist():
        inside = item["image"][:, y0 + 3 : y1 - 3, x0 + 3 : max(x1 - 3, 0)]
        assert (inside > 130).all()


def test_a_batch_shares_one_of_five_sizes(record, mappers):
    sizes = [mappers["mosaic"](record, Step(0.1, (i + 0.5) / 7, lambda: record))["image"].shape[1:] for i in range(7)]
    assert sizes == [(side, side) for side in (320, 360, 400, 400, 400, 440, 480)]


def test_zooming_out_and_cropping_both_happen(record, mappers):
    np.random.seed(0)
    items = [mappers["aitod"](record, Step(0.1, 0.5, lambda: record)) for _ in range(60)]
    widths = np.array([(boxes := item["instances"].gt_boxes.tensor)[:, 2].sub(boxes[:, 0]).max() for item in items])
    assert widths.min() < 0.5 * 40 * 400 / 300 < 1.5 * 40 * 400 / 300 < widths.max()
    assert 15 < sum((item["image"] == 0).all(0).any() for item in items) < 45


@pytest.mark.parametrize("name", ["aitod", "mosaic"])
def test_after_epoch_120_images_are_only_stretched_and_flipped(record, mappers, name):
    item = mappers[name](record, Step(120 / 160, 0.0, lambda: record))
    stretched = np.asarray(Image.open(record["file_name"]).resize((400, 400), Image.Resampling.BILINEAR))
    image = item["image"].permute(1, 2, 0).numpy()
    assert np.array_equal(image, stretched) or np.array_equal(image, stretched[:, ::-1])
    assert item["instances"].gt_boxes.area().tolist() == pytest.approx([40 * 400 / 300 * 80] * 6)


def test_contrast_turns_about_the_mean_grey():
    image = np.array([[[100] * 3, [200] * 3]], np.uint8)
    assert ColourChange(0.5 * np.eye(3), contrast=2)(image)[0, :, 0].tolist() == [25, 125]


def test_mixup_keeps_both_images_objects():
    a, b = (
        Sample(np.full((4, 4, 3), value, np.uint8), np.full((1, 4), k), np.array([k]))
        for k, value in enumerate((0, 200))
    )
    mixed = mixup(a, b, share=0.25)
    assert (mixed.image == 150).all()
    assert mixed.classes.tolist() == mixed.boxes[:, 0].tolist() == [0, 1]
