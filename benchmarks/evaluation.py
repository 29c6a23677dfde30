"""Times an AI-TOD-sized evaluation through our evaluator and through the library that the authors use.

    ./run python -m pip install --no-deps --target /tmp/peer faster-coco-eval-aitod
    ./run python benchmarks/evaluation.py --peer /tmp/peer

Each runs in a process of its own on the same seeded input. The clock starts when the truth and the detections are in
memory in the form that each takes, and stops when it has AP and oLRP.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

CLASS_SHARES = [0.001, 0.002, 0.02, 0.05, 0.001, 0.88, 0.045, 0.001]  # Mostly vehicles, as in AI-TOD.


def make_images(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each image, its objects as rows (x, y, w, h, class) and its detections as (x, y, w, h, class, score)."""
    rng = np.random.default_rng(0)

    def random_boxes(number: int) -> np.ndarray:
        sizes = rng.lognormal(2.4, 0.45, (number, 1)).clip(2, 64) * rng.uniform(0.7, 1.3, (number, 2))
        return np.column_stack([rng.uniform(0, 720, (number, 2)), sizes, rng.choice(8, number, p=CLASS_SHARES)])

    for _ in range(count):
        objects = random_boxes(min(1 + int(rng.lognormal(2.24, 1.4)), 2667)).round()
        found = random_boxes(300 + rng.integers(401))
        near = rng.permutation(np.repeat(np.arange(len(objects)), 2))[: len(found)]
        found[: len(near)] = objects[near]
        found[: len(near), :4] += rng.normal(0, 0.09, (len(near), 4)) * objects[near][:, [2, 3, 2, 3]]
        scores = np.concatenate([rng.beta(3, 3, len(near)), rng.beta(1, 9, len(found) - len(near))])
        yield objects, np.column_stack([(found * 8).round() / 8, scores.round(6)])


def coco_truth(images: list[tuple[np.ndarray, np.ndarray]]) -> dict:
    boxes = [(i, row) for i, (objects, _) in enumerate(images) for row in objects.tolist()]
    return {
        "images": [{"id": i, "file_name": f"{i}.png", "width": 800, "height": 800} for i in range(len(images))],
        "categories": [{"id": k, "name": str(k)} for k in range(8)],
        "annotations": [
            {"id": n, "image_id": i, "category_id": int(k), "bbox": [x, y, w, h], "area": w * h, "iscrowd": 0}
            for n, (i, (x, y, w, h, k)) in enumerate(boxes, start=1)
        ],
    }


def ours(count: int, write: bool) -> tuple[float, float, float]:
    import torch
    from detectron2.structures import Boxes, Instances

    from dome_detr_d2.data.datasets.catalog import register
    from dome_detr_d2.data.datasets.formats.coco import parse_coco
    from dome_detr_d2.evaluation import TinyObjectEvaluator

    images = list(make_images(count))
    truth = coco_truth(images)
    outputs = [
        Instances(
            (800, 800),
            pred_boxes=Boxes(torch.tensor(np.hstack([found[:, :2], found[:, :2] + found[:, 2:4]]))),
            pred_classes=torch.tensor(found[:, 4]).long(),
            scores=torch.tensor(found[:, 5]).float(),
        )
        for _, found in images
    ]
    del images
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        split = parse_coco(truth, Path())
        register("benchmark", split.records.copy, split.classes)
        evaluator = TinyObjectEvaluator(dataset_name="benchmark", output_dir=folder if write else None)
        for i, instances in enumerate(outputs):
            evaluator.process([{"image_id": i}], [{"instances": instances}])
        metrics = evaluator.evaluate()["bbox"]
        return time.perf_counter() - start, metrics["AP"], metrics["oLRP"]


def peer(count: int, path: str) -> tuple[float, float, float]:
    sys.path.insert(0, path)
    from faster_coco_eval_aitod import COCO, COCOeval_faster

    images = list(make_images(count))
    truth = coco_truth(images)
    results = [
        {"image_id": i, "category_id": int(k), "bbox": box, "score": score}
        for i, (_, found) in enumerate(images)
        for *box, k, score in found.tolist()
    ]
    del images
    start = time.perf_counter()
    ground_truth = COCO(truth)
    evaluation = COCOeval_faster(ground_truth, ground_truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return time.perf_counter() - start, 100 * evaluation.stats[0], 100 * evaluation.all_stats[15]


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=14018)
    parser.add_argument("--peer", metavar="DIR", help="where faster-coco-eval-aitod is installed")
    args = parser.parse_args()

    objects, detections = np.mean([(len(a), len(b)) for a, b in make_images(args.images)], axis=0)
    print(f"{args.images} images with {objects:.1f} objects and {detections:.0f} detections on average")
    runs = [("ours", ours, False), ("ours, also writing COCO results", ours, True)]
    for name, function, option in [*runs, *([("faster-coco-eval-aitod", peer, args.peer)] if args.peer else [])]:
        with ProcessPoolExecutor(1) as process:
            seconds, ap, lrp = process.submit(function, args.images, option).result()
            peak = process.submit(peak_gigabytes).result()
        print(f"{name:32} {seconds:6.1f} s {peak:5.1f} GB   AP {ap:.4f}   oLRP {lrp:.4f}", flush=True)


if __name__ == "__main__":
    main()
