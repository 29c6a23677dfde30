"""`Predictor` from pixels to boxes, beside the peer's deployed network alone, on the tests' made-up checkpoints."""

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from dome_detr_d2 import Predictor
from dome_detr_d2.data.datasets.formats.visdrone import read_split
from dome_detr_d2.io.images import read_image
from dome_detr_d2.modeling.tiling.preprocessing import Preprocessing
from dome_detr_d2.utils.allocator import keep_freed_memory
from tests.parity.inputs import released_state, scene

from .harness import Job, race, without_allocator_settings
from .peer import peer_network

SCENES = {"s_aitod": ["sparse", "typical", "dense"], "m_visdrone": ["typical"], "l_aitod": ["typical"]}
_REAL_IMAGES = 3


def ours(model: str, args: Namespace) -> Job:
    with tempfile.TemporaryDirectory() as folder:
        torch.save({"model": released_state(model)}, path := Path(folder) / "model.pth")
        options = {"device": args.device, "precision": args.precision, "compile": args.compile}
        predictor = Predictor(path, score_threshold=0, tile=0, **options)

    def best_score(images: list[np.ndarray]) -> float:
        return max(found.scores.numpy()[0] for found in predictor([cv2.cvtColor(x, cv2.COLOR_RGB2BGR) for x in images]))

    return best_score


def peer(model: str, args: Namespace, our_allocator: bool) -> Job:
    if our_allocator:
        keep_freed_memory()
    network = peer_network(args.peer, model)
    network.deploy()
    network.eval().to(args.device)
    stretch = Preprocessing(size=800, stretch=True, tile=0, overlap=0.25)

    @torch.no_grad()
    def best_score(images: list[np.ndarray]) -> float:
        pixels = torch.from_numpy(np.stack([stretch(image)[0] for image in images])).to(args.device)
        batches = (pixels.permute(0, 3, 1, 2).contiguous() / 255).split(1 if args.device == "cpu" else 8)
        return max(network(batch)["pred_logits"].max().sigmoid().item() for batch in batches)

    return best_score


def rows(args: Namespace) -> list[dict[str, object]]:
    table = []
    for model, names in SCENES.items():
        cases = {name: [scene(name)[0]] for name in names}
        if args.device != "cpu":
            cases["typical, 8 at once"] = cases["typical"] * 8
        if args.visdrone and model == "s_aitod":
            records = read_split(args.visdrone).records
            spread = np.linspace(0, len(records) - 1, _REAL_IMAGES).astype(int)
            cases["VisDrone"] = [read_image(records[i]["file_name"]) for i in spread]
        plain = without_allocator_settings(partial(peer, model, args, False))
        results = race(
            [partial(ours, model, args), plain, partial(peer, model, args, True)], cases.values(), args.repeats
        )
        for (name, images), (own, other, tuned) in zip(cases.items(), results, strict=True):
            table.append(
                {
                    "model, scene": f"{model}, {name}",
                    "ours, s": own.seconds / len(images),
                    "peer, s": other.seconds / len(images),
                    "ratio": other.seconds / own.seconds,
                    "peer, our allocator": tuned.seconds / len(images),
                    "ratio to that": tuned.seconds / own.seconds,
                    "operators": f"{own.operators // len(images)} / {other.operators // len(images)}",
                    "reads": f"{own.reads // len(images)} / {other.reads // len(images)}",
                    "best scores": f"{own.value:.5f} / {other.value:.5f}",
                }
            )
    return table
