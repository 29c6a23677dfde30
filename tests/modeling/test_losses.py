from dataclasses import replace

import pytest
import torch

from dome_detr_d2.modeling import DRFL, HungarianMatcher
from dome_detr_d2.modeling.losses.matcher import union_of
from dome_detr_d2.modeling.structures import Targets

from ..helpers import make_model, random_corners, training_input


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("released", (0.2**2 + (1 + 0.3 * 0.64) * 0.5**2 + 0.25**2) / 3),
        ("printed", (0 + 0.8 * 0.5**2 + 0.3 * 0.64 + 0.5 * 0.25**2) / 3),
    ],
)
def test_drfl(form, expected):
    loss = DRFL(form=form, beta=0.3)(torch.tensor([0.2, 0.14, 0.5]), torch.tensor([0.0, 0.64, 0.25]))
    assert loss.item() == pytest.approx(expected)


def test_the_union_takes_the_commonest_object_and_the_lowest_of_equals():
    matches = torch.tensor([[4, 7, -1, -1], [4, 2, -1, -1], [1, -1, 5, -1]])[:, None]
    assert union_of(matches).tolist() == [[4, 2, 5, -1]]


def test_padding_is_never_matched():
    truth = torch.tensor([[[0.2, 0.2, 0.1, 0.1], [0.8, 0.8, 0.1, 0.1]]])
    targets = Targets(torch.zeros(1, 2).long(), truth, torch.ones(1, 2).bool(), counts=[2])
    boxes = torch.tensor([[0.5, 0.5, 0.1, 0.1], [0.21, 0.2, 0.1, 0.1], [0.8, 0.8, 0.1, 0.1]]).view(1, 1, 3, 4)
    matcher = HungarianMatcher(class_weight=2, l1_weight=5, giou_weight=2)
    for valid, expected in [([True, True, True], [-1, 0, 1]), ([True, True, False], [1, 0, -1])]:
        assert matcher(torch.zeros(1, 1, 3, 1), boxes, torch.tensor([valid]), targets)[0, 0].tolist() == expected


@torch.no_grad()
def test_padding_adds_nothing_to_any_loss():
    model, batch = make_model("model.queries.paqi.max_iou=0.4"), [training_input(random_corners(n)) for n in (7, 2)]
    targets = Targets.from_instances([item["instances"] for item in batch], (96, 96), torch.device("cpu"))
    copies = model.denoiser(targets)
    outputs = model.network(torch.stack([item["image"] for item in batch]), copies)

    def scrambled(predictions):
        assert not predictions.valid.all()
        fields = {name: getattr(predictions, name).clone() for name in ("logits", "boxes", "edges")}
        for values in fields.values():
            values[:, ~predictions.valid] = torch.rand_like(values[:, ~predictions.valid])
        return replace(predictions, **fields)

    other = replace(
        outputs, predictions=scrambled(outputs.predictions), copy_predictions=scrambled(outputs.copy_predictions)
    )
    torch.testing.assert_close(*(model.criterion(x, targets, copies, None) for x in (outputs, other)))
