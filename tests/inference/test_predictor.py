import numpy as np
import pytest
import torch
from PIL import Image

from dome_detr_d2 import Predictor, UserError
from dome_detr_d2.data.scenes import make_scene

from ..parity.inputs import DATA, scene


@pytest.fixture(scope="module")
def predictor(trained, device):
    return Predictor(trained / "model_final.pth", score_threshold=0.05, device=device)


def test_a_released_checkpoint_gives_the_authors_detections(released, device):
    expected = np.load(DATA / "s_aitod.sparse.npz")
    scores, index = torch.from_numpy(expected["logits"]).sigmoid().flatten().topk(20)
    centre, size = torch.from_numpy(expected["boxes"])[index // 9].chunk(2, dim=1)
    corners = (800 * torch.cat([centre - size / 2, centre + size / 2], dim=1)).clamp(0, 800)

    predictor = Predictor(released, score_threshold=0, device=device)
    found = predictor(Image.fromarray(scene("sparse")[0]))[:20]

    torch.testing.assert_close(found.scores, scores, atol=1e-4, rtol=0)
    torch.testing.assert_close(found.pred_boxes.tensor, corners, atol=0.02, rtol=0)
    assert torch.equal(found.pred_classes, index % 9)
    assert (len(predictor.class_names), predictor.class_names[5]) == (8, "vehicle")


def test_a_released_model_sees_the_image_stretched(released, device):
    predictor = Predictor(released, score_threshold=0, device=device)
    image = Image.fromarray(scene("typical")[0][:200, :400])
    small, stretched = (predictor(x)[:20] for x in (image, image.resize((800, 800), Image.Resampling.BILINEAR)))
    assert small.image_size == (200, 400)
    torch.testing.assert_close(small.pred_boxes.tensor * torch.tensor([2, 4, 2, 4]), stretched.pred_boxes.tensor)


def test_every_kind_of_input_gives_the_same_detections(predictor, tmp_path):
    rgb = make_scene(3, 150, 230).image
    Image.fromarray(rgb).save(path := tmp_path / "a.png")
    expected = predictor(str(path))
    results = predictor([path, Image.fromarray(rgb), make_scene(4, 37, 53).image, rgb[..., ::-1]])

    assert len(expected) > 0
    assert expected.scores.min() >= 0.05
    assert results.pop(2).image_size == (37, 53)
    for found in results:
        torch.testing.assert_close(found.scores, expected.scores, atol=1e-4, rtol=0)
        torch.testing.assert_close(found.pred_boxes.tensor[:5], expected.pred_boxes.tensor[:5], atol=0.01, rtol=0)
    assert predictor([]) == []


def test_images_are_tiled_at_the_crop_size_unless_told_otherwise(trained, device):
    def shapes(**options):
        predictor, seen = Predictor(trained / "model_final.pth", device=device, exhaustive=True, **options), []
        predictor.network.model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape))
        predictor(make_scene(0, 90, 200).image)
        return seen[0]  # Later batches are the parts of tiles that the model finds crowded.

    assert shapes() == (1, 3, 96, 224)  # One region of three tiles, 64 px apart.
    assert shapes(tile=128) == (2, 3, 96, 128)
    assert shapes(tile=0) == (1, 3, 96, 200)


def test_the_explanation_covers_the_image(predictor):
    explanation = predictor.explain(make_scene(3, 70, 230).image)
    assert explanation.density.shape == explanation.active.shape == (70, 230)
    assert explanation.density.min() > 0
    assert explanation.active[explanation.density > 0.05].all()
    assert len(explanation.kept) > 0
    assert (explanation.kept < [230, 70]).all()


@pytest.mark.parametrize(
    ("image", "message"),
    [("nowhere.jpg", "no file nowhere.jpg"), (np.zeros((9, 9, 3)), "uint8"), (torch.zeros(3, 9, 9), "not Tensor")],
)
def test_bad_images_are_named(predictor, image, message):
    with pytest.raises(UserError, match=message):
        predictor(image)
