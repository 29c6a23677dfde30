import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from dome_detr_d2.ops.boxes import box_cxcywh_to_xyxy, box_xyxy_to_cxcywh, generalized_iou, iou
from dome_detr_d2.ops.deformable import deformable_sample, split_heads
from dome_detr_d2.ops.indexing import compact, take_across
from dome_detr_d2.ops.linear import linear
from dome_detr_d2.ops.nms import dynamic_nms
from dome_detr_d2.ops.pooling import max_of_2x2

from ..helpers import random_corners


def test_box_arithmetic_agrees_with_torchvision(device):
    a, b = random_corners(20, side=30).to(device), random_corners(15, side=30).to(device)
    torch.testing.assert_close(iou(a[:, None], b), torchvision.ops.box_iou(a, b))
    torch.testing.assert_close(generalized_iou(a[:, None], b), torchvision.ops.generalized_box_iou(a, b))
    torch.testing.assert_close(box_xyxy_to_cxcywh(a), torchvision.ops.box_convert(a, "xyxy", "cxcywh"))
    torch.testing.assert_close(box_cxcywh_to_xyxy(box_xyxy_to_cxcywh(a)), a)


def test_the_stems_pooling_is_pytorchs_and_keeps_the_layout_and_a_nan(device):
    x = torch.randn(2, 5, 7, 4, device=device).to(memory_format=torch.channels_last)
    x[0, 1, 2, 3] = torch.nan
    torch.testing.assert_close(max_of_2x2(x), torch.max_pool2d(x, 2, 1), atol=0, rtol=0, equal_nan=True)
    assert max_of_2x2(x).is_contiguous(memory_format=torch.channels_last)


def test_an_inverted_box_overlaps_nothing_and_has_a_finite_gradient(device):
    box = torch.tensor([0.5, 0.5, -0.1, 0.2], device=device, requires_grad=True)
    other = torch.tensor([0.4, 0.4, 0.6, 0.6], device=device)
    generalized_iou(box_cxcywh_to_xyxy(box), other).backward()
    assert iou(box_cxcywh_to_xyxy(box), other) == 0
    assert box.grad.isfinite().all()


@given(seed=st.integers(0, 10**6), count=st.integers(1, 40))
def test_dynamic_nms_is_the_greedy_algorithm(seed, count, device):
    torch.manual_seed(seed)
    corners = random_corners(2 * count, side=18).view(2, count, 4)
    classes, thresholds = torch.randint(2, (2, count)), 0.05 + 0.5 * torch.rand(2, count)
    candidates = torch.rand(2, count) < 0.8

    expected = candidates.clone()
    for image, alive in enumerate(expected):
        overlap = torchvision.ops.box_iou(corners[image], corners[image])
        for i in range(count):
            for j in range(i + 1, count):
                if alive[i] and classes[image, i] == classes[image, j] and overlap[i, j] >= thresholds[image, i]:
                    alive[j] = False

    kept = dynamic_nms(*(x.to(device) for x in (corners, classes, thresholds, candidates)))
    assert torch.equal(kept.cpu(), expected)


def test_each_head_samples_its_own_channels_at_half_pixel_centres(device):
    level = torch.arange(16.0, device=device).view(1, 2, 2, 4)
    on_a_cell, between_two, outside = [3 / 8, 1 / 4], [1 / 2, 3 / 4], [2.0, 2.0]
    points = torch.tensor([[on_a_cell, outside], [between_two, between_two]], device=device).view(1, 1, 2, 1, 2, 2)
    sampled = deformable_sample(split_heads([level], heads=2), points, points.new_full((1, 1, 2, 1, 2), 0.5))
    assert sampled.tolist() == [[[0.5 * 1, (13 + 14) / 2]]]


def test_compact_keeps_the_order(device):
    index, valid = compact(torch.tensor([[False, True, False, True], [False, False, True, False]], device=device))
    assert index[valid].tolist() == [1, 3, 2]
    assert valid.tolist() == [[True, True], [True, False]]


def test_taking_across_parts_is_taking_from_their_concatenation(device):
    rows, index = torch.randn(2, 9, 3, device=device), torch.tensor([[8, 0, 4, 5], [3, 7, 6, 1]], device=device)
    assert torch.equal(take_across(list(rows.split([4, 3, 2], 1)), index), rows[torch.tensor([[0], [1]]), index])


def test_a_large_linear_product_and_its_gradients_are_pytorchs(device):
    inputs = [torch.randn(*shape, device=device, requires_grad=True) for shape in [(3, 900, 128), (96, 128), (96,)]]
    ours, plain = linear(*inputs), torch.nn.functional.linear(*inputs)
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(y, inputs, plain.detach().sin()) for y in (ours, plain)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=0)
