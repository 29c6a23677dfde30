"""Puts datasets into Detectron2's catalogs."""

import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import UserError
from .classes import Classes
from .coco import Record, Split
from .folder import read_folder

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.1
_FEWEST_TO_HOLD_OUT_FROM = 20


def register(name: str, load: Callable[[], list[Record]], classes: Classes) -> None:
    unregister(name)
    DatasetCatalog.register(name, load)
    MetadataCatalog.get(name).set(**classes.as_metadata())


def unregister(name: str) -> None:
    DatasetCatalog.pop(name, None)
    if name in MetadataCatalog.list():
        MetadataCatalog.remove(name)


def get_records(name: str) -> list[Record]:
    """A registered dataset's dicts. Unlike Detectron2's default, images without objects stay: they teach background."""
    if name not in DatasetCatalog:
        choices = ", ".join(known for known in DatasetCatalog if known.startswith(("custom_", "aitod_", "visdrone_")))
        raise UserError(f"There is no dataset called {name!r}." + (f" There are: {choices}." if choices else ""))
    return DatasetCatalog.get(name)


def register_folder(path: str) -> None:
    """Registers a user's folder as custom_train and, where it has them, custom_val, custom_test and custom_all."""
    if not path:
        raise UserError("Say where the data is: add dataset.path=DIR to the command.")
    splits = read_folder(Path(path).expanduser().absolute())
    classes = _classes_in_use(splits, path)
    for name, split in splits.items():
        split.renumber(classes)
        report(name, split)
    logger.info(f"Classes: {', '.join(classes.names)}")

    records = {name: split.records for name, split in splits.items()}
    if "all" in records:
        records["train"] = records["all"]
    if "train" in records and "val" not in records:
        records |= _hold_out(records["train"])
    for name in ("train", "val", "test", "all"):
        unregister(f"custom_{name}")
        if name in records:
            register(f"custom_{name}", records[name].copy, classes)


def report(name: str, split: Split) -> None:
    boxes = sum(len(record["annotations"]) for record in split.records)
    logger.info(f"{name}: {len(split.records)} images, {boxes} boxes")
    for problem, count in split.problems.items():
        logger.warning(f"{name}: {count} {problem}")


def _classes_in_use(splits: dict[str, Split], path: str) -> Classes:
    """The categories that have boxes. Splits agree by name, and the training split's ids come first."""
    names: list[str] = []
    ids: list[int] = []
    for name in sorted(splits, key=lambda name: name != "train"):
        listed, used = splits[name].classes, sorted(splits[name].used_classes())
        for repeated in (name for name, count in Counter(listed.names[i] for i in used).items() if count > 1):
            raise UserError(f"{path}: two categories of the {name} split are called {repeated!r}.")
        known = listed.find_in(Classes(tuple(names), tuple(ids)))
        for i in (i for i in used if known[i] is None):
            if listed.ids[i] in ids:
                other = names[ids.index(listed.ids[i])]
                raise UserError(
                    f"{path}: category {listed.ids[i]} is {listed.names[i]!r} in {name}, but also {other!r}."
                )
            names.append(listed.names[i])
            ids.append(listed.ids[i])
    if not names:
        raise UserError(f"{path} has no boxes.")
    if unused := {name for split in splits.values() for name in split.classes.names} - set(names):
        logger.info(f"Categories without boxes, left out: {', '.join(sorted(unused))}")
    order = np.argsort(ids)
    return Classes(tuple(names[i] for i in order), tuple(ids[i] for i in order))


def _hold_out(records: list[Record]) -> dict[str, list[Record]]:
    if len(records) < _FEWEST_TO_HOLD_OUT_FROM:
        logger.warning(f"There is no validation split, and {len(records)} images are too few to hold one out.")
        return {}
    count = round(_HELD_OUT_SHARE * len(records))
    # A fixed seed, not the run's: every run and every later evaluation must hold out the same images.
    held_out = np.random.RandomState(0).permutation(len(records)) < count
    logger.warning(
        f"There is no validation split, so {count} of the {len(records)} training images are held out as one."
    )
    return {
        "train": [record for record, held in zip(records, held_out, strict=True) if not held],
        "val": [record for record, held in zip(records, held_out, strict=True) if held],
    }
