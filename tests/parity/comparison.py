"""How far our results are from the authors' stored ones. The tests and the acceptance run both use this."""

import json
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import instantiate
from detectron2.structures import Boxes, Instances
from scipy.optimize import linear_sum_assignment

from dome_detr_d2.checkpoint.released import convert_weights, from_released, our_name
from dome_detr_d2.config import load_config
from dome_detr_d2.deploy.folding import fold
from dome_detr_d2.modeling.density_targets import density_target
from dome_detr_d2.utils.precision import Precision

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


class Difference(NamedTuple):
    name: str
    size: float
    tolerance: float

    @property
    def is_small(self):
        return self.size <= self.tolerance


def absolute(name, actual, expected, tolerance):
    actual = actual.numpy(force=True).astype(float)
    assert actual.shape == expected.shape, f"{name} has the shape {actual.shape}, not {expected.shape}"
    return Difference(name, float(np.abs(actual - expected).max()), tolerance)


def relative(actual, expected, share, least=0.0):
    assert actual.keys() == expected.keys()
    return [Difference(key, abs(actual[key] - x), max(share * abs(x), least)) for key, x in expected.items()]


def pair_queries(ours, theirs):
    """The order of our queries that matches theirs."""
    assert len(ours) == len(theirs), f"{len(ours)} queries, not {len(theirs)}"
    return linear_sum_assignment(torch.cdist(torch.from_numpy(theirs), ours.detach().cpu(), p=1))[1]


def record(module):
    seen = []
    module.register_forward_hook(lambda module, inputs, output: seen.append(output))
    return seen


@torch.no_grad()
def inference_differences(name, scene_name, folded, device):
    expected = np.load(DATA / f"{name}.{scene_name}.npz")
    checkpoint = from_released({"model": released_state(name)}, name, None)
    if scene_name == "small":
        checkpoint.architecture["queries"].update(SMALL_SCENE)
    model = (fold(checkpoint.build_model()) if folded else checkpoint.build_model()).to(device)
    backbone, mwas = record(model.backbone), record(model.neck.mwas)

    with Precision.choose("float32", model.device).products():
        outputs = model.network(torch.from_numpy(scene(scene_name)[0]).permute(2, 0, 1)[None].to(device))

    pyramid, predictions = outputs.pyramid, outputs.predictions
    maps = {"mwas": mwas[0]}
    maps |= {f"backbone_{i}": level for i, level in enumerate(backbone[0].values())}
    maps |= {f"pyramid_{i}": level for i, level in enumerate(pyramid.levels)}
    for key, (level,) in maps.items():
        step = level.shape[1] // 10
        yield absolute(key, level[::16, ::step, ::step][:, :10, :10], expected[key], 1e-4)
    step = pyramid.image_size[0] // 40
    yield absolute("density", pyramid.density[0, ::step, ::step], expected["density"], 1e-4)
    yield absolute("window_density", pyramid.windows.density[0], expected["window_density"], 1e-4)
    yield absolute("window_mask", pyramid.windows.active[0], expected["window_mask"], 0)

    order = pair_queries(outputs.proposals.boxes[0], expected["query_boxes"])
    yield absolute("query_boxes", outputs.proposals.boxes[0, order], expected["query_boxes"], 1e-5)
    yield absolute("logits", predictions.logits[-1, 0, order], expected["logits"][:, checkpoint.classes.ids], 1e-3)
    yield absolute("boxes", predictions.boxes[-1, 0, order], expected["boxes"], 1e-5)


def under_their_names(losses):
    ordinary, copies = ["_aux_0", "_aux_1", "", "_pre", "_enc_0"], ["_dn_0", "_dn_1", "_dn_2", "_dn_pre"]
    named = {"defe_density_loss": losses.pop("loss_drfl").item()}
    for name, by_output in losses.items():
        suffixes = copies if name.endswith("_dn") else ordinary
        stem = name.removesuffix("_dn").replace("l1", "bbox")
        named |= {stem + suffix: value for suffix, value in zip(suffixes, by_output.tolist(), strict=False)}
    return named


def training_differences(device):
    """Of one step of S."""
    arrays = np.load(DATA / "s_aitod.train.npz")
    expected = json.loads((DATA / "s_aitod.train.json").read_text())
    cfg = load_config("common/models/dome_s").model
    cfg.num_classes = 9  # The unused ninth label is among those that denoising draws.
    cfg.backbone.weights = "random"
    cfg.queries.update(SMALL_SCENE)
    cfg.queries.paqi.update(max_queries=600, nms_rule="released")
    model = instantiate(cfg).to(device)
    model.load_state_dict(convert_weights(released_state("s_aitod"), range(9)))
    noised = tuple(torch.from_numpy(arrays[key])[None].to(device) for key in ("denoising_labels", "denoising_boxes"))
    model.denoiser.add_noise = lambda *clean: noised
    proposals = record(model.queries)

    image, corners, classes = scene("small")
    objects = Instances((320, 320), gt_boxes=Boxes(torch.tensor(corners)), gt_classes=torch.tensor(classes))
    density = density_target(objects.gt_boxes.tensor, (320, 320))
    with Precision.choose("float32", model.device).products():
        losses = model.losses(
            [{"image": torch.from_numpy(image).permute(2, 0, 1), "instances": objects, "density": density}]
        )
        total = torch.cat(list(losses.values())).sum()
        total.backward()

    yield absolute("density_target", density[::4, ::4], arrays["density_target"], 1e-5)
    boxes = proposals[0].boxes[0]
    yield absolute("query_boxes", boxes[pair_queries(boxes, arrays["query_boxes"])], arrays["query_boxes"], 1e-4)
    last_layer_distilled_from_itself = {"loss_ddf_dn_2": 0.0}
    yield from relative(under_their_names(losses) | last_layer_distilled_from_itself, expected["losses"], 0.005, 1e-4)
    yield from relative({"total": total.item()}, {"total": expected["total"]}, 0.005)
    norms = {key: model.get_parameter(our_name(key)).grad.norm().item() for key in expected["gradient_norms"]}
    yield from relative(norms, expected["gradient_norms"], 0.05, 1e-12)
