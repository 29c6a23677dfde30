import pytest
import torch

from dome_detr_d2.modeling import PAQI, Denoiser
from dome_detr_d2.modeling.decoder.anchors import make_anchors
from dome_detr_d2.modeling.decoder.denoising import prepend_denoising_queries
from dome_detr_d2.modeling.decoder.fdr import BINS, EdgeBins
from dome_detr_d2.modeling.structures import Queries, Targets, Windows
from dome_detr_d2.ops.boxes import box_cxcywh_to_xyxy

from ..helpers import make_model, random_corners, training_input


def targets_with(*counts, device):
    instances = [training_input(random_corners(count, side=60) + 18)["instances"] for count in counts]
    return Targets.from_instances(instances, (96, 96), torch.device(device))


def test_anchors_are_square_in_pixels_and_keep_off_the_border(device):
    anchors = make_anchors(((8, 32), (4, 16), (2, 8), (1, 4)), (32, 128), 10.0, 8.0, torch.device(device))
    pixels = anchors.boxes * torch.tensor([128, 32, 128, 32], device=device)
    assert pixels[33].tolist() == [6, 6, 10, 10]
    assert pixels[-1].tolist() == pytest.approx([112, 16, 80, 0.99 * 32])
    assert anchors.num_eligible == 4 * 28 + 2 * 14 + 0 + 4


@pytest.mark.parametrize(
    ("rule", "density", "logit", "survives"),
    [
        ("density", [[0, 1], [0, 0]], -5, True),
        ("density", [[1, 0], [1, 1]], 5, False),
        ("score", [[0, 0], [0, 0]], 5, True),
        ("score", [[1, 1], [1, 1]], -5, False),
        ("released", [[1, 0], [0, 0]], -5, True),
        ("released", [[0, 1], [1, 1]], 5, False),
    ],
)
def test_the_rule_decides_whether_a_close_second_survives(rule, density, logit, survives, device):
    boxes = torch.tensor([[[0.75, 0.25, 0.2, 0.2], [0.79, 0.25, 0.2, 0.2], [0.25, 0.75, 0.1, 0.1]]])  # IoU 2/3.
    boxes, active = boxes.to(device), torch.tensor([[[True, True], [False, True]]], device=device)
    windows = Windows(boxes.new_tensor([density]), active, tokens=4)
    kept = PAQI(max_queries=3, min_iou=0.4, max_iou=0.9, nms_rule=rule)(
        num_core=1,
        anchors=boxes,
        boxes=boxes,
        logits=torch.full((1, 3, 1), logit, device=device),
        windows=windows,
        image_size=(64, 64),
    )
    assert kept.tolist() == [[True, survives, False]]  # The third is in an inactive window.


def test_edge_distributions_round_trip():
    bins, base = EdgeBins(), torch.tensor([0.5, 0.5, 0.2, 0.1])
    box = torch.tensor([0.53, 0.48, 0.31, 0.07])
    below, share = bins.encode(box, base)
    probabilities = torch.zeros(4, BINS).scatter(
        1, torch.stack([below, below + 1], 1), torch.stack([1 - share, share], 1)
    )
    torch.testing.assert_close(bins.decode(probabilities, base), box)


def test_the_position_code_is_clamped(device):
    model = make_model().eval()
    model.decoder.position.layers[-1].bias.data.fill_(50)
    seen = []
    model.decoder.layers[0].register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[1]))
    model([training_input([])])
    assert seen[0].unique().tolist() == [10]


def test_positives_move_less_than_half_a_side_and_negatives_more(device):
    targets = targets_with(5, 2, device=device)
    denoising = Denoiser(embed_dim=4, num_classes=3, budget=100, max_objects=50, label_noise=0.25).to(device)(targets)

    assert denoising.objects.tolist() == [([0, 1, 2, 3, 4] + [-1] * 5) * 20, ([0, 1] + [-1] * 8) * 20]
    clean = targets.boxes[0]
    moved = (
        box_cxcywh_to_xyxy(denoising.queries.boxes[0]).view(20, 2, 5, 4) - box_cxcywh_to_xyxy(clean)
    ).abs() / clean[:, [2, 3, 2, 3]]
    assert moved[:, 0].max() < 0.5
    assert moved[:, 1].median() > 0.5


def test_a_quarter_of_the_labels_are_redrawn():
    denoiser = Denoiser(embed_dim=4, num_classes=1000, budget=1, max_objects=1, label_noise=0.25)
    classes, _ = denoiser.add_noise(torch.zeros(1, 8000).long(), torch.rand(1, 8000, 4), torch.zeros(8000).bool())
    assert (classes != 0).float().mean() == pytest.approx(0.25, abs=0.02)


def test_a_crowded_image_has_a_subset_copied(device):
    denoiser = Denoiser(embed_dim=4, num_classes=3, budget=10, max_objects=20, label_noise=0).to(device)
    denoising = denoiser(targets_with(300, 3, device=device))
    assert denoising.objects.shape == (2, 40)
    assert len(denoising.objects[0, :20].unique()) == 20
    assert denoising.objects[0].max() > 20
    assert denoising.objects[1, :4].tolist() == [0, 1, 2, -1]


def test_who_sees_whom():
    denoising = Denoiser(embed_dim=4, num_classes=3, budget=2, max_objects=9, label_noise=0)(
        targets_with(1, device="cpu")
    )
    _, visible = prepend_denoising_queries(
        denoising, Queries(torch.zeros(1, 2, 4), torch.zeros(1, 2, 4), torch.tensor([[True, False]]))
    )
    first, second, ordinary = [1, 1, 0, 0, 1, 0], [0, 0, 1, 1, 1, 0], [0, 0, 0, 0, 1, 0]
    assert visible[0].int().tolist() == [first, first, second, second, ordinary, ordinary]
