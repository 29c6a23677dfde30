"""A model's AP on its validation images, resized to stand for other altitudes."""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

from dome_detr_d2 import Predictor
from dome_detr_d2.data.datasets.folder import read_folder
from dome_detr_d2.evaluation import PROTOCOLS, score
from dome_detr_d2.evaluation.scoring import in_scoring_order
from dome_detr_d2.io.images import read_image
from dome_detr_d2.structures import Detections


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("dataset", type=Path, help="with the model's classes, and a split called val")
    parser.add_argument("--factors", type=float, nargs="+", default=[0.5, 0.7, 1, 1.5, 2])
    args = parser.parse_args()
    predictor, split = Predictor(args.checkpoint, score_threshold=0), read_folder(args.dataset).splits["val"]
    records, rows = in_scoring_order(split.records), []
    for factor in args.factors:
        images = (_resized(read_image(record["file_name"]), factor) for record in records)
        found = Detections.join([Detections.from_instances(x, i) for i, x in enumerate(predictor.stream_rgb(images))])
        found.boxes /= factor
        metrics = score(records, found, split.classes.names, PROTOCOLS["coco"]).metrics
        rows.append([factor, 100 * metrics["AP"], 100 * metrics["AP50"]])
    print(tabulate(rows, ["resized by", "AP", "AP50"], floatfmt=("g", ".1f", ".1f")))


def _resized(image: np.ndarray, factor: float) -> np.ndarray:
    size = round(image.shape[1] * factor), round(image.shape[0] * factor)
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))


if __name__ == "__main__":
    main()
