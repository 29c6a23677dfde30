"""The checks that decode every image: for damaged files, and for leaks between the splits."""

from typing import Any

import numpy as np

from .folder import Dataset
from .history import TRAIN, VAL, History, identified
from .holdout import Division, divide
from .holdout.appearance import Thumbnails
from .holdout.ground import mapped_overlaps, read_footprint
from .holdout.sequences import natural_order
from .records import Problems, Record
from .statistics import LARGEST_FITTED_CROP, oversized_objects


def review(dataset: Dataset) -> dict[str, Any]:
    """Its counts and problems, and under "validation" what training would say of the split that it holds out."""
    division, names = _examine(dataset), dataset.classes.names
    splits = {
        name: {
            "images": len(split.records),
            "boxes": (counts := split.class_counts()).total(),
            "classes": {names[k]: count for k, count in sorted(counts.items())},
            "problems": split.problems.listed(),
        }
        for name, split in dataset.splits.items()
    }
    return {
        "format": dataset.format,
        "category_ids": dict(zip(names, dataset.classes.ids, strict=True)),
        "splits": splits,
        "problems": dataset.problems.listed(),
        "validation": division.lines() if division else [],
    }


def _examine(dataset: Dataset) -> Division | None:
    """Adds to the dataset's problems, and returns the validation split that training would hold out, if any."""
    roles = {role: identified(own, dataset.root) for role, own in dataset.by_role().items()}
    training = roles.pop(TRAIN, [])
    scored = [record | {"role": role} for role, own in roles.items() for record in own]
    thumbnails = Thumbnails.read(training + scored)
    for error in filter(None, thumbnails.errors):
        dataset.problems.note("images that are damaged, which training will skip", error)
    if training and scored:
        _note_leaks(training, scored, thumbnails, dataset.problems)
    dataset.problems.include(oversized_objects(training, LARGEST_FITTED_CROP))
    if VAL in roles or not training:
        return None
    return divide(training, dataset.classes, History(), thumbnails.first(len(training)))


def _note_leaks(training: list[Record], scored: list[Record], thumbnails: Thumbnails, problems: Problems) -> None:
    """Notes scored images that copy, resemble or overlap training images. File names are not compared."""
    records = training + scored
    order = natural_order([record["name"] for record in records])
    links = np.sort(np.hstack([thumbnails.links(order), mapped_overlaps(map(read_footprint, records))]), axis=0)
    alike = {int(b): training[a] for a, b in links[:, links[0] < len(training)].T}
    copies = {record["digest"]: record for record in training}
    for i, record in enumerate(scored, start=len(training)):
        if other := copies.get(record["digest"]) or alike.get(i):
            how = "are also in" if other["digest"] == record["digest"] else "look like or overlap one in"
            reason = f"images of the {record['role']} split that {how} the train split, so scores will be too high"
            problems.note(reason, f"{record['name']} and {other['name']}")
