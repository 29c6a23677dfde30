"""`dome-detr inspect`."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from ..data.datasets.folder import Dataset, read_folder
from ..data.datasets.records import Problems, Split
from ..data.datasets.review import review
from ..errors import UserError
from ..io.files import write_json
from ..io.pictures import check_replaceable, write_picture
from .reports import check_report_path

_REPORT_KEYS = ("format", "category_ids", "splits")  # Those of the first release have no others.


def run(args: Namespace) -> None:
    if args.json:
        check_report_path(args.json, _REPORT_KEYS, (*_REPORT_KEYS, "problems", "validation"))
    dataset = read_folder(args.dataset, args.images)
    division = review(dataset)
    held_out = division.lines() if division else []
    splits = {name: _describe(split) for name, split in dataset.splits.items()}

    rows = [["images", *(split["images"] for split in splits.values())]]
    rows += [["boxes", *(split["boxes"] for split in splits.values())]]
    for name in dataset.classes.names:
        rows.append([f"- {name}", *(split["classes"].get(name, 0) for split in splits.values())])
    print(tabulate(rows, [f"{dataset.format} labels", *splits]), end="\n\n")
    problems = [f"{name}: {line}" for name, split in dataset.splits.items() for line in split.problems.lines()]
    print("\n".join([*dataset.problems.lines(), *problems]) or "No problems.")
    if held_out:
        print("", *held_out, sep="\n")

    if args.json:
        ids = dict(zip(dataset.classes.names, dataset.classes.ids, strict=True))
        report = {"format": dataset.format, "category_ids": ids, "splits": splits}
        write_json(report | {"problems": _listed(dataset.problems), "validation": held_out}, args.json)
    if args.output:
        for name, picture in _pictures(dataset):
            check_replaceable(args.output / name)
            write_picture(picture, args.output / name)
        print(f"\nPictures: {args.output}")


def _describe(split: Split) -> dict[str, Any]:
    counts = split.class_counts()
    return {
        "images": len(split.records),
        "boxes": counts.total(),
        "classes": {split.classes.names[k]: count for k, count in sorted(counts.items())},
        "problems": _listed(split.problems),
    }


def _listed(problems: Problems) -> list[dict[str, Any]]:
    return [
        {"reason": reason, "count": count, "first": problems.examples[reason]}
        for reason, count in problems.counts.items()
    ]


def _pictures(dataset: Dataset) -> Iterator[tuple[str, np.ndarray]]:
    from ..visualization import dataset as draw  # Matplotlib takes a while to import.

    yield "object_sizes.png", draw.object_sizes(dataset.splits)
    yield "objects_per_image.png", draw.objects_per_image(dataset.splits)
    yield "class_balance.png", draw.class_balance(dataset.splits, dataset.classes.names)
    for name, split in dataset.splits.items():
        for i, record in enumerate(draw.choose_samples(split.records), start=1):
            try:
                yield f"{name}_{i}.jpg", draw.draw_labels(record, split.classes.names, Path(record["file_name"]).name)
            except UserError as error:
                print(f"error: {error}", file=sys.stderr)
