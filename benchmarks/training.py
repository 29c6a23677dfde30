"""Forward pass, loss and backward pass, on the made-up checkpoints and scenes of the tests.

The peer makes its density target in its loss. Ours is made by the mapper, and timed there.
"""

from argparse import Namespace
from functools import partial

import torch
from detectron2.config import instantiate
from detectron2.structures import Boxes, Instances

from dome_detr_d2.checkpoint.released import convert_weights
from dome_detr_d2.config import load_config
from dome_detr_d2.modeling.density_targets import density_target
from dome_detr_d2.ops.boxes import box_xyxy_to_cxcywh
from dome_detr_d2.utils.allocator import keep_freed_memory
from dome_detr_d2.utils.precision import Precision
from tests.parity.inputs import released_state, scene

from .harness import Job, race, without_allocator_settings
from .peer import peer_criterion, peer_network

CASES = {  # model, scene, images
    "cpu": [("s_aitod", "typical", 1), ("s_aitod", "dense", 1)],
    "cuda": [("l_visdrone", "typical", 4), ("l_visdrone", "dense", 4)],
}


def _num_classes(model: str) -> int:
    return len(released_state(model)["decoder.enc_score_head.bias"])


def ours(model: str, args: Namespace) -> Job:
    keep_freed_memory()
    device, (size, benchmark) = torch.device(args.device), model.split("_")
    cfg = load_config(f"released/{benchmark}_{size}", ["model.backbone.weights=random"]).model
    cfg.num_classes = _num_classes(model)
    network = instantiate(cfg).to(device, memory_format=torch.channels_last)
    network.load_state_dict(convert_weights(released_state(model), range(cfg.num_classes)))
    if args.compile:
        network.compile()
    precision = Precision.choose("auto", device)

    def step(batch: list[dict]) -> float:
        network.zero_grad()
        with precision.autocast():
            loss = sum(network(batch).values())
        loss.backward()
        return loss.item()

    return step


def peer(model: str, args: Namespace) -> Job:
    network = peer_network(args.peer, model).to(args.device)
    criterion = peer_criterion(_num_classes(model)).to(args.device)

    def step(batch: list[dict]) -> float:
        images = torch.stack([item["image"] for item in batch]).to(args.device) / 255
        objects = [item["instances"].to(args.device) for item in batch]
        targets = [
            {"boxes": box_xyxy_to_cxcywh(x.gt_boxes.tensor / images.shape[2]), "labels": x.gt_classes} for x in objects
        ]
        network.zero_grad()
        loss = sum(criterion(network(images, targets=targets), targets).values())
        loss.backward()
        return loss.item()

    return step


def model_input(name: str) -> dict:
    image, corners, classes = scene(name)
    objects = Instances(image.shape[:2], gt_boxes=Boxes(corners), gt_classes=torch.from_numpy(classes))
    density = density_target(objects.gt_boxes.tensor, objects.image_size)
    return {"image": torch.from_numpy(image).permute(2, 0, 1), "instances": objects, "density": density}


def rows(args: Namespace) -> list[dict[str, object]]:
    table = []
    for model, name, images in CASES[args.device]:
        # Fresh processes for each case, whose peaks are then its own.
        contenders = [partial(ours, model, args), without_allocator_settings(partial(peer, model, args))]
        ((own, other),) = race(contenders, [[model_input(name)] * images], repeats=(args.repeats + 1) // 2)
        table.append(
            {
                "model, images x objects": f"{model}, {images} x {len(scene(name)[1])}",
                "ours, s": own.seconds,
                "peer, s": other.seconds,
                "ratio": other.seconds / own.seconds,
                "peak GB": f"{own.peak_gb:.1f} / {other.peak_gb:.1f}",
                "operators": f"{own.operators} / {other.operators}",
                "reads": f"{own.reads} / {other.reads}",
                "loss": f"{own.value:.1f} / {other.value:.1f}",
            }
        )
    return table
