import pytest
import torch
from torchvision.ops import batched_nms

from dome_detr_d2 import UserError
from dome_detr_d2.checkpoint import read_checkpoint
from dome_detr_d2.data.scenes import make_scene
from dome_detr_d2.modeling.tiling.preprocessing import WHOLE_IMAGES, Preprocessing
from dome_detr_d2.ops.boxes import box_cxcywh_to_xyxy

from ..helpers import PAPER_RECIPE, make_model, random_corners, training_input
from ..parity.inputs import scene

pytestmark = pytest.mark.usefixtures("device")

NO_MWAS, NO_PAQI, NO_DEFE = "model.neck.mwas=null", "model.queries.paqi=null", "model.neck.defe=null"


def as_input(image):
    return {"image": torch.tensor(image).permute(2, 0, 1)}


def assert_same_detections(a, b):
    """In any order: rounding can swap two scores that are nearly equal."""
    rows = [torch.cat([x.pred_boxes.tensor, 100 * x.scores[:, None], x.pred_classes[:, None]], 1) for x in (a, b)]
    assert len(a) == len(b)
    assert torch.cdist(*rows, p=float("inf")).amin(1).max() < 0.01


@pytest.fixture(scope="module")
def small(released, device):
    return read_checkpoint(released).build_model().to(device)


@torch.no_grad()
def test_detections_do_not_depend_on_the_batch(small):
    small.preprocessing = Preprocessing(size=320, stretch=True, tile=0, overlap=0.25)
    sparse, dense = scene("sparse")[0], scene("dense")[0]
    images = [
        scene("small")[0][:300],
        sparse[:300, :320],
        dense[:77, :190],
        dense[:300, :320],
        sparse[200:500, 300:620],
    ]
    together = small([as_input(image) for image in images])

    assert len({output["num_queries"] for output in together}) > 2
    assert len({output["num_windows"] for output in together}) > 2
    for image, batched in zip(images, together, strict=True):
        (alone,) = small([as_input(image)])
        assert (alone["num_queries"], alone["num_windows"]) == (batched["num_queries"], batched["num_windows"])
        assert_same_detections(alone["instances"], batched["instances"])


@torch.no_grad()
def test_any_size_runs_in_turn_on_one_model(small):
    small.preprocessing, results = WHOLE_IMAGES, []
    for height, width in [(37, 53), (800, 800), (768, 1344), (333, 777), (1, 1), (5, 300), (37, 53)]:
        found = small([as_input(make_scene(1, 800, 1344).image[:height, :width])])[0]["instances"]
        assert found.image_size == (height, width)
        assert len(found) > 0
        assert found.scores.isfinite().all()
        assert found.pred_boxes.inside_box((height, width), boundary_threshold=1e-3).all()
        results.append(found)
    assert_same_detections(results[0], results[-1])


@torch.no_grad()
def test_detections_are_scaled_to_the_requested_size():
    model, item = make_model().eval(), as_input(make_scene(1, 64, 96).image)
    plain, scaled = (output["instances"] for output in model([item, item | {"height": 128, "width": 288}]))
    torch.testing.assert_close(
        scaled.pred_boxes.tensor, plain.pred_boxes.tensor * torch.tensor([3, 2, 3, 2], device=plain.scores.device)
    )


def assert_finite_step(model, batch, autocast=False):
    with torch.autocast(model.device.type, torch.bfloat16, enabled=autocast):
        losses = model(batch)
    sum(losses.values()).backward()
    assert all(loss.isfinite() and loss.dtype == torch.float32 for loss in losses.values())
    # DDP hangs if a parameter gets no gradient.
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []
    return losses


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param(lambda: [[], []], id="none"),
        pytest.param(lambda: [random_corners(2667), []], id="2667"),
        pytest.param(lambda: [[[0, 0, 1, 1], [50, 50, 51, 51], [95, 95, 96, 96]], [[7, 3, 8, 90]]], id="one pixel"),
    ],
)
@pytest.mark.parametrize("autocast", [False, True], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("config", ["custom/dome_n", "custom/dome_t", PAPER_RECIPE], ids=["n", "t", "paper"])
def test_training_stays_finite(objects, autocast, config):
    assert_finite_step(make_model(config=config), [training_input(corners) for corners in objects()], autocast)


def test_a_batch_may_mix_sizes():
    assert_finite_step(make_model(), [training_input([[3, 3, 9, 9]], size) for size in [(37, 53), (70, 41)]])


@pytest.mark.parametrize("left_out", [[NO_MWAS], [NO_PAQI], [NO_MWAS, NO_PAQI], [NO_MWAS, NO_PAQI, NO_DEFE]], ids=str)
def test_parts_can_be_left_out(left_out):
    model, batch = make_model(*left_out, config="custom/dome_t"), [training_input(random_corners(5)) for _ in range(2)]
    losses = assert_finite_step(model, batch)
    assert ("loss_drfl" in losses) == (NO_DEFE not in left_out)
    assert any(key.startswith("neck.mwas") for key in model.state_dict()) == (NO_MWAS not in left_out)
    assert (model.eval()(batch)[0]["num_queries"] == model.queries.num_queries) == (NO_PAQI in left_out)


@pytest.mark.parametrize(("left_out", "culprit"), [([NO_DEFE, NO_PAQI], "MWAS"), ([NO_DEFE, NO_MWAS], "PAQI")])
def test_defe_cannot_be_left_out_alone(left_out, culprit):
    with pytest.raises(UserError, match=f"{culprit} needs DeFE"):
        make_model(*left_out, config="custom/dome_t")


@torch.no_grad()
def test_the_cutoff_is_the_score_of_the_last_token_within_the_budget(device):
    model, image = make_model().eval(), as_input(make_scene(1, 96, 96).image)["image"][None].to(device)
    selector, pyramid = model.queries, model.network(image).pyramid
    tokens = torch.cat([level[0].flatten(1).T for level in pyramid.levels])[selector.anchors(pyramid).eligible]
    ranked = selector.class_head(selector.embed(tokens)).amax(1).sigmoid().sort(descending=True).values
    assert len(ranked) > selector.budget
    torch.testing.assert_close(model.detect(image).cutoff[0], ranked[selector.budget - 1], rtol=1e-5, atol=0)


@torch.no_grad()
def test_duplicates_are_dropped_as_ordinary_nms_drops_them(device):
    model, item = (
        make_model("model.duplicate_iou=null", "dataset.crop_size=96").eval(),
        as_input(make_scene(1, 96, 96).image),
    )
    everything = model([item])[0]["instances"]
    corners = box_cxcywh_to_xyxy(
        model.network(item["image"][None].to(device)).predictions.boxes[-1, 0]
    )  # NMS sees them unclipped.
    corners = corners.cpu()[torch.cdist(everything.pred_boxes.tensor / 96, corners.cpu().clamp(0, 1), p=1).argmin(1)]
    rank = -torch.arange(len(everything)).float()  # An untrained model's scores have ties.
    survivors = batched_nms(corners, rank, everything.pred_classes, 0.5)
    assert len(survivors) < len(everything)
    model.duplicate_iou = 0.5
    torch.testing.assert_close(model([item])[0]["instances"].scores, everything.scores[survivors], atol=1e-7, rtol=0)
