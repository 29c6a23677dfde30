"""Holds a validation split out of a dataset's training images, and counts what a tenth more images changes.

./run python -m benchmarks.holdout DIR
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

from dome_detr_d2.data.datasets.folder import read_folder
from dome_detr_d2.data.datasets.history import TRAIN, VAL, History, identified
from dome_detr_d2.data.datasets.holdout import divide
from dome_detr_d2.data.datasets.records import Record
from dome_detr_d2.io.images import read_image
from dome_detr_d2.structures.classes import Classes

_TRIALS = 10


def _sides(records: list[Record], classes: Classes) -> dict[str, str]:
    return {own["name"]: side for side, some in divide(records, classes, History()).records.items() for own in some}


def _correlations(records: list[Record]) -> np.ndarray:
    """Of plain thumbnails, which is not the measure that the split goes by."""
    small = [Image.fromarray(read_image(record["file_name"])).convert("L").resize((32, 32)) for record in records]
    return np.corrcoef(np.reshape(small, (len(small), -1)))


def _row(records: list[Record], classes: Classes, correlations: np.ndarray) -> dict[str, object]:
    start = time.perf_counter()
    every = _sides(records, classes)
    seconds, moved, place = time.perf_counter() - start, 0, np.arange(len(records))
    # What is added is the start of the list, its end, and random images.
    for order in [place, place[::-1], *(np.random.default_rng(i).permutation(place) for i in range(_TRIALS - 2))]:
        fewer = _sides([records[i] for i in sorted(order[len(records) // 11 :])], classes)
        moved += sum({side, every[name]} == {TRAIN, VAL} for name, side in fewer.items())
    sides = np.array([every[record["name"]] for record in records])
    counts = dict(zip(*np.unique(sides, return_counts=True), strict=True))
    closest = correlations[np.ix_(sides == TRAIN, sides == VAL)].max()
    return counts | {"moved across": moved, "highest correlation across": closest, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path, metavar="DIR")
    dataset = read_folder(parser.parse_args().dataset.absolute())
    records = identified(dataset.by_role()["train"], dataset.root)
    renamed = [record | {"name": f"{record['digest']}.jpg"} for record in records]
    correlations = _correlations(records)
    rows = [
        {"names": x} | _row(own, dataset.classes, correlations) for x, own in [("own", records), ("random", renamed)]
    ]
    print(tabulate(rows, headers="keys", floatfmt=".2f"))


if __name__ == "__main__":
    main()
