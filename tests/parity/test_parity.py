import json

import numpy as np
import pytest
import torch
from detectron2.config import instantiate
from detectron2.structures import Boxes, Instances
from scipy.optimize import linear_sum_assignment

from dome_detr_d2.checkpoint.released import convert_weights, from_released, our_name
from dome_detr_d2.config import load_config
from dome_detr_d2.data.density import density_target
from dome_detr_d2.inference.folding import fold

from .inputs import DATA, released_state, scene

CASES = [
    ("s_aitod", "sparse"),
    ("s_aitod", "typical"),
    ("s_aitod", "dense"),
    ("s_aitod", "small"),
    ("m_visdrone", "small"),
    ("l_aitod", "small"),
    ("l_visdrone", "small"),
]
SMALL_SCENE = {"anchor_size": 16.0, "border": 3.2}  # The authors' 5% and 1% of 320 px.


def assert_close(actual, expected, tolerance, name=""):
    np.testing.assert_allclose(actual.detach().numpy(), expected, atol=tolerance, rtol=0, err_msg=name)


def pair_queries(ours, theirs, tolerance):
    """The order of our queries that matches theirs."""
    assert len(ours) == len(theirs)
    _, order = linear_sum_assignment(torch.cdist(torch.from_numpy(theirs), ours.detach(), p=1))
    assert_close(ours[order], theirs, tolerance, "query_boxes")
    return order


def record(module):
    seen = []
    module.register_forward_hook(lambda module, inputs, output: seen.append(output))
    return seen


@pytest.mark.parametrize(("name", "scene_name"), CASES)
@pytest.mark.parametrize("folded", [False, True], ids=["as trained", "folded"])
@torch.no_grad()
def test_inference(name, scene_name, folded):
    expected = np.load(DATA / f"{name}.{scene_name}.npz")
    checkpoint = from_released({"model": released_state(name)}, name, None)
    if scene_name == "small":
        checkpoint.architecture["queries"].update(SMALL_SCENE)
    model = fold(checkpoint.build_model()) if folded else checkpoint.build_model()
    backbone, mwas = record(model.backbone), record(model.neck.mwas)

    outputs = model.network(torch.from_numpy(scene(scene_name)[0]).permute(2, 0, 1)[None])

    pyramid = outputs.pyramid
    maps = {"mwas": mwas[0]}
    maps |= {f"backbone_{i}": level for i, level in enumerate(backbone[0].values())}
    maps |= {f"pyramid_{i}": level for i, level in enumerate(pyramid.levels)}
    for key, (level,) in maps.items():
        step = level.shape[1] // 10
        assert_close(level[::16, ::step, ::step][:, :10, :10], expected[key], 1e-4, key)
    step = pyramid.image_size[0] // 40
    assert_close(pyramid.density[0, ::step, ::step], expected["density"], 1e-4)
    assert_close(pyramid.windows.density[0], expected["window_density"], 1e-4)
    np.testing.assert_array_equal(pyramid.windows.active[0], expected["window_mask"])

    order = pair_queries(outputs.proposals.boxes[0], expected["query_boxes"], 1e-5)
    assert_close(outputs.predictions.logits[-1, 0, order], expected["logits"][:, checkpoint.classes.ids], 1e-3)
    assert_close(outputs.predictions.boxes[-1, 0, order], expected["boxes"], 1e-5)


def under_their_names(losses):
    ordinary, copies = ["_aux_0", "_aux_1", "", "_pre", "_enc_0"], ["_dn_0", "_dn_1", "_dn_2", "_dn_pre"]
    named = {"defe_density_loss": losses.pop("loss_drfl").item()}
    for name, by_output in losses.items():
        suffixes = copies if name.endswith("_dn") else ordinary
        stem = name.removesuffix("_dn").replace("l1", "bbox")
        named |= {stem + suffix: value for suffix, value in zip(suffixes, by_output.tolist(), strict=False)}
    return named


def test_training_step(monkeypatch):
    arrays = np.load(DATA / "s_aitod.train.npz")
    expected = json.loads((DATA / "s_aitod.train.json").read_text())
    cfg = load_config("common/models/dome_s").model
    cfg.num_classes = 9  # The unused ninth label is among those that denoising draws.
    cfg.backbone.weights = "random"
    cfg.queries.update(SMALL_SCENE)
    cfg.queries.paqi.update(max_queries=600, nms_rule="released")
    model = instantiate(cfg)
    model.load_state_dict(convert_weights(released_state("s_aitod"), range(9)))
    noised = tuple(torch.from_numpy(arrays[key])[None] for key in ("denoising_labels", "denoising_boxes"))
    monkeypatch.setattr(model.denoiser, "add_noise", lambda *clean: noised)
    proposals = record(model.queries)

    image, corners, classes = scene("small")
    objects = Instances((320, 320), gt_boxes=Boxes(torch.tensor(corners)), gt_classes=torch.tensor(classes))
    density = density_target(objects.gt_boxes.tensor, (320, 320))
    losses = model.losses(
        [{"image": torch.from_numpy(image).permute(2, 0, 1), "instances": objects, "density": density}]
    )
    total = torch.cat(list(losses.values())).sum()
    total.backward()

    assert_close(density[::4, ::4], arrays["density_target"], 1e-5)
    pair_queries(proposals[0].boxes[0], arrays["query_boxes"], 1e-4)
    last_layer_distilled_from_itself = {"loss_ddf_dn_2": 0.0}
    assert under_their_names(losses) | last_layer_distilled_from_itself == pytest.approx(
        expected["losses"], rel=0.005, abs=1e-4
    )
    assert total.item() == pytest.approx(expected["total"], rel=0.005)
    norms = {key: model.get_parameter(our_name(key)).grad.norm().item() for key in expected["gradient_norms"]}
    assert norms == pytest.approx(expected["gradient_norms"], rel=0.05)
