"""Counts on a CPU what would hold a GPU back, over the first steps of VisDrone's L on real label files.

The images are drawn from the labels. Shapes and graphs come from a narrow model with L's queries, whose density map is
the target, as a trained model's nearly is. Operators and reads do not depend on the images' size, so they come from
L itself on shrunken images.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import torch
from detectron2.config import LazyCall as L
from detectron2.config import instantiate
from tabulate import tabulate
from torch._dynamo.testing import CompileCounter
from tqdm import tqdm

from dome_detr_d2.data.datasets.formats.visdrone import read_annotations
from dome_detr_d2.data.datasets.records import Record, box_array
from dome_detr_d2.data.datasets.statistics import spread_over
from dome_detr_d2.modeling import DomeDETR, SlimHGNetV2
from dome_detr_d2.modeling.structures import Targets
from dome_detr_d2.utils.allocator import keep_freed_memory
from tests.counting import count_work

from . import recipe

_SIZES = [(765, 1360), (1050, 1400), (1080, 1920), (1500, 2000)]  # VisDrone's commonest, and its largest.
_NARROW = ["model.embed_dim=8", "model.decoder.heads=1", "model.decoder.feedforward=8", "model.decoder.num_layers=1"]
_STEPS_OF_L = 5


def drawn(labels: Path, most: int, folder: Path) -> list[Record]:
    records = spread_over(read_annotations(labels).records, most)
    for record in records:
        boxes = box_array(record["annotations"]).astype(int)
        reach = (boxes[:, :2] + boxes[:, 2:]).max(0, initial=0)[::-1]
        image = np.full((*next((size for size in _SIZES if (reach <= size).all()), reach), 3), 90, np.uint8)
        for box in boxes:
            cv2.rectangle(image, box.tolist(), (230, 230, 230), cv2.FILLED)
        record["file_name"] = str(folder / record["file_name"])
        cv2.imwrite(record["file_name"], image)
    return records


def shapes_and_graphs(records: list[Record], steps: int) -> dict[str, object]:
    cfg = recipe.visdrone_l(records, *_NARROW, "model.neck.fusion.hidden=4", "model.neck.fusion.depth=1")
    cfg.model.backbone = L(SlimHGNetV2)(stem=4, hidden=[4] * 4, outputs=[8] * 4, depth=1)
    model: DomeDETR = instantiate(cfg.model)
    model.compile(backend=(graphs := CompileCounter()))
    select, shapes, compiled_at = model.neck.windows, {"unpadded": set(), "padded": set()}, Counter()
    for step, batch in enumerate(tqdm(recipe.batches(cfg, steps), total=steps, disable=None)):
        images, density = (torch.stack([item[key] for item in batch]) for key in ("image", "density"))
        model.neck.windows = lambda _, density=density: select(density)
        targets = Targets.from_instances([item["instances"] for item in batch], images.shape[2:], images.device)
        outputs = model.network(images, denoising := model.denoiser(targets))

        compiled_at[step] = graphs.frame_count - compiled_at.total()
        active = outputs.pyramid.windows.active.flatten(1)
        windows, bucket = int(active.sum(1).max()), model.neck.mwas.bucket
        real = (int(x.any(0).sum()) for x in (denoising.queries.valid, outputs.proposals.queries.valid))
        for name, own_windows, queries in [
            ("unpadded", windows, sum(real)),
            ("padded", min(windows + -windows % bucket, active.shape[1]), outputs.predictions.valid.shape[1]),
        ]:
            shapes[name] |= {("within", own_windows), ("across", own_windows), ("decoder", queries), images.shape}
    return {
        **{f"attention shapes, {name}": len(own) for name, own in shapes.items()},
        "compiled graphs": graphs.frame_count,
        "steps that compiled one": ", ".join(str(step + 1) for step in +compiled_at),
    }


def operators_and_reads(records: list[Record]) -> dict[str, object]:
    cfg = recipe.visdrone_l(records, "dataset.input_size=160", "train.precision=bfloat16")
    step = recipe.stepper(cfg, instantiate(cfg.model), "cpu")
    work = [count_work(lambda batch=batch: step(batch)) for batch in recipe.batches(cfg, 1 + _STEPS_OF_L)][1:]
    return {f"{key} in a step": f"{min(x[key] for x in work)} to {max(x[key] for x in work)}" for key in work[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path, metavar="DIR", help="VisDrone2019-DET-train/annotations")
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        records = drawn(args.labels, recipe.IMAGES * args.steps, Path(folder))
        print(tabulate((operators_and_reads(records) | shapes_and_graphs(records, args.steps)).items()))


if __name__ == "__main__":
    main()
