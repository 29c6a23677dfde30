"""Puts datasets into Detectron2's catalogs."""

import logging
from collections.abc import Callable
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog

from ...errors import UserError
from ...structures.classes import Classes
from .folder import Dataset, read_folder
from .records import Record, Split

logger = logging.getLogger(__name__)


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


def register_folder(path: str, images: str = "") -> Dataset:
    """Registers the splits that a user's dataset has, as custom_train, custom_val, custom_test or custom_all."""
    if not path:
        raise UserError("Say where the data is: add dataset.path=DIR to the command.")
    dataset = read_folder(Path(path).expanduser().absolute(), Path(images).expanduser().absolute() if images else None)
    for line in dataset.problems.lines():
        logger.warning(line)
    for name, split in dataset.splits.items():
        report(name, split)
    logger.info(f"Classes, from {dataset.format} labels: {', '.join(dataset.classes.names)}")

    records = dataset.by_role()
    if len(records) == 1:
        records["all"] = records["train"]
    for name in ("train", "val", "test", "all"):
        unregister(f"custom_{name}")
        if name in records:
            register(f"custom_{name}", records[name].copy, dataset.classes)
    return dataset


def report(name: str, split: Split) -> None:
    boxes = sum(len(record["annotations"]) for record in split.records)
    logger.info(f"{name}: {len(split.records)} images, {boxes} boxes")
    for line in split.problems.lines():
        logger.warning(f"{name}: {line}")
