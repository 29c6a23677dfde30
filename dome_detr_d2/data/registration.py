"""Puts datasets into Detectron2's catalogs."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import UserError
from .classes import Classes
from .folder import read_folder
from .records import Record, Split
from .splits import split_of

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
    dataset = read_folder(Path(path).expanduser().absolute())
    for name, split in dataset.splits.items():
        report(name, split)
    logger.info(f"Classes, from {dataset.format} labels: {', '.join(dataset.classes.names)}")

    records = {split_of(name): split.records for name, split in dataset.splits.items()}
    if len(records) == 1:
        records = dict.fromkeys(("all", "train"), *records.values())
    if "train" in records and "val" not in records:
        records.update(_hold_out(records["train"]).items())
    if records.keys() >= {"all", "val"}:
        logger.info("To score a model on all of this folder's images, set dataset.eval=custom_all.")
    for name in ("train", "val", "test", "all"):
        unregister(f"custom_{name}")
        if name in records:
            register(f"custom_{name}", records[name].copy, dataset.classes)


def report(name: str, split: Split) -> None:
    boxes = sum(len(record["annotations"]) for record in split.records)
    logger.info(f"{name}: {len(split.records)} images, {boxes} boxes")
    for line in split.problems.lines():
        logger.warning(f"{name}: {line}")


def _hold_out(records: list[Record]) -> dict[str, list[Record]]:
    if len(records) < _FEWEST_TO_HOLD_OUT_FROM:
        logger.warning(f"There is no validation split, and {len(records)} images are too few to hold one out.")
        return {}
    count = round(_HELD_OUT_SHARE * len(records))
    # A fixed seed, not the run's: every run and every later evaluation must hold out the same images.
    held_out = np.random.RandomState(0).permutation(len(records)) < count
    logger.warning(
        f"There is no separate validation split, so {count} of {len(records)} images are held out from training as one."
    )
    return {
        "train": [record for record, held in zip(records, held_out, strict=True) if not held],
        "val": [record for record, held in zip(records, held_out, strict=True) if held],
    }
