import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from dome_detr_d2.modeling import DRFL, DenseSupervision, HungarianMatcher, OverlapMatcher
from dome_detr_d2.modeling.losses.matcher import union_of
from dome_detr_d2.modeling.structures import Pyramid, Targets

from ..helpers import PAPER_RECIPE, make_model, random_corners, training_input


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("released", (0.2**2 + (1 + 0.3 * 0.64) * 0.5**2 + 0.25**2) / 3),
        ("printed", (0 + 0.8 * 0.5**2 + 0.3 * 0.64 + 0.5 * 0.25**2) / 3),
    ],
)
def test_drfl(form, expected, device):
    loss = DRFL(form=form, beta=0.3)(*torch.tensor([[0.2, 0.14, 0.5], [0.0, 0.64, 0.25]], device=device))
    assert loss.item() == pytest.approx(expected)


def test_the_union_takes_the_commonest_object_and_the_lowest_of_equals(device):
    matches = torch.tensor([[4, 7, -1, -1], [4, 2, -1, -1], [1, -1, 5, -1]], device=device)[:, None]
    assert union_of(matches).tolist() == [[4, 2, 5, -1]]


def test_padding_is_never_matched(device):
    truth = torch.tensor([[[0.2, 0.2, 0.1, 0.1], [0.8, 0.8, 0.1, 0.1]]], device=device)
    targets = Targets(truth.new_zeros(1, 2).long(), truth, truth.new_ones(1, 2).bool(), counts=[2])
    boxes = truth.new_tensor([[0.5, 0.5, 0.1, 0.1], [0.21, 0.2, 0.1, 0.1], [0.8, 0.8, 0.1, 0.1]]).view(1, 1, 3, 4)
    matcher = HungarianMatcher(class_weight=2, l1_weight=5, giou_weight=2)
    for valid, expected in [([True, True, True], [-1, 0, 1]), ([True, True, False], [1, 0, -1])]:
        matches = matcher(boxes.new_zeros(1, 1, 3, 1), boxes, torch.tensor([valid], device=device), targets)
        assert matches[0, 0].tolist() == expected


def test_every_query_on_an_object_is_matched_and_each_object_gets_its_best(device):
    truth = torch.tensor([[[0.2, 0.2, 0.1, 0.1], [0.8, 0.8, 0.1, 0.1], [0.5, 0.5, 0.1, 0.1]]], device=device)
    targets = Targets(
        truth.new_zeros(1, 3).long(), truth, torch.tensor([[True, True, False]], device=device), counts=[2]
    )
    # The first five have IoUs of 1, .54, .25, .25 and .11.
    centres = [(0.2, 0.2), (0.23, 0.2), (0.26, 0.2), (0.86, 0.8), (0.88, 0.8), (0.5, 0.5), (0.8, 0.8)]
    boxes = truth.new_tensor([[*centre, 0.1, 0.1] for centre in centres]).expand(2, 1, -1, -1)
    valid = torch.arange(7, device=device)[None] < 6
    matches = OverlapMatcher(min_iou=0.4)(boxes.new_zeros(2, 1, 7, 1), boxes, valid, targets)
    assert matches[:, 0].tolist() == [[0, 0, -1, 1, -1, -1, -1]] * 2


@torch.no_grad()
def test_dense_supervision_equals_a_calculation_by_hand(device):
    """With zeroed heads every token scores one half and keeps its anchor: 16 px on the finest level."""
    selector = make_model("model.queries.paqi=null", config="custom/dome_t").queries
    for parameter in (*selector.class_head.parameters(), *selector.box_head.parameters()):
        parameter.zero_()
    pyramid = Pyramid([torch.randn(2, 64, 64 // s, 96 // s).to(device) for s in (4, 8, 16, 32)], (64, 96), None, None)
    objects = [training_input(corners)["instances"] for corners in ([[35, 10, 51, 26]], [])]
    outputs = SimpleNamespace(pyramid=pyramid, proposals=selector(pyramid))
    sums = DenseSupervision(tokens=2)(selector, outputs, Targets.from_instances(objects, (64, 96), device), focal=True)

    overlaps = [15 / 17, 13 / 19]  # The anchors 1 px to the left and 3 px to the right.
    negatives = (
        2 * 3 * math.ceil((384 + 96 + 24 + 6) / 8) + 2 * 2
    )  # Each image's hardest, and the pairs' other classes.
    assert sums["pairs"] == 2
    assert sums["l1"].item() == pytest.approx(4 / 96, rel=1e-4)
    assert sums["giou"].item() == pytest.approx(2 - sum(overlaps), rel=1e-4)
    assert sums["vfl"].item() == pytest.approx(math.log(2) * (sum(overlaps) + negatives * 0.75 / 4), rel=1e-5)


@torch.no_grad()
def test_padding_adds_nothing_to_any_loss(device):
    model = make_model("model.queries.paqi.max_iou=0.4", config=PAPER_RECIPE)
    batch = [training_input(random_corners(n)) for n in (7, 2)]
    targets = Targets.from_instances([item["instances"] for item in batch], (96, 96), model.device)
    denoising = model.denoiser(targets)
    outputs = model.network(torch.stack([item["image"] for item in batch]).to(device), denoising)

    def scrambled(predictions):
        fields = {name: getattr(predictions, name).clone() for name in ("logits", "boxes", "edges")}
        for values in fields.values():
            values[:, ~predictions.valid] = torch.rand_like(values[:, ~predictions.valid])
        return replace(predictions, **fields)

    assert not outputs.proposals.queries.valid.all() and not denoising.queries.valid.all()
    other = replace(outputs, predictions=scrambled(outputs.predictions))
    torch.testing.assert_close(*(model.criterion(x, targets, denoising, None) for x in (outputs, other)))


def test_padded_counts_change_no_loss(device):
    model = make_model(config=PAPER_RECIPE)
    model.denoiser.add_noise = lambda classes, boxes, negative: (classes, boxes + 0.01 * negative[:, None])
    batch = [training_input(random_corners(n)) for n in (7, 2)]
    expected = model(batch)
    model.pad_counts(windows=4, queries=32)
    torch.testing.assert_close(model(batch), expected, rtol=1e-4, atol=1e-5)
