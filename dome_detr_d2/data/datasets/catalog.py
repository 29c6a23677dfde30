"""Puts datasets into Detectron2's catalogs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ...errors import UserError
from ...io.files import PathLike
from ...structures.classes import Classes
from .folder import Dataset, read_folder
from .records import Record, Split, objects_of

logger = logging.getLogger(__name__)

_OURS = ("custom_", "aitod_", "visdrone_")


def register(name: str, load: Callable[[], list[Record]], classes: Classes) -> None:
    unregister(name)
    DatasetCatalog.register(name, load)
    MetadataCatalog.get(name).set(**classes.as_metadata())


def unregister(name: str) -> None:
    DatasetCatalog.pop(name, None)
    if name in MetadataCatalog.list():
        MetadataCatalog.remove(name)


def get_records(name: str, path: str = "", images: str = "") -> list[Record]:
    """A registered dataset's dicts. Unlike Detectron2's default, images without objects stay: they teach background.

    Args:
        path, images: the folder behind the custom_ names, for a trainer other than ours, which has not registered it.
    """
    source = _source(path, images)
    if path and (name not in DatasetCatalog or MetadataCatalog.get(name).get("source", source) != source):
        register_folder(path, images)
    if name not in DatasetCatalog:
        if not any(known.startswith("custom_") for known in DatasetCatalog) and name.startswith("custom_"):
            raise UserError("Say where the data is: add dataset.path=DIR, or name a registered dataset.")
        choices = ", ".join(known for known in DatasetCatalog if known.startswith(_OURS))
        raise UserError(f"There is no dataset called {name!r}." + (f" There are: {choices}." if choices else ""))
    return DatasetCatalog.get(name)


def classes_of(name: str) -> Classes:
    """Also refuses labels that do not fit them, since a user's own dataset has passed none of our readers."""
    records = get_records(name)  # Refuses an unknown name. Those read from files learn their classes as they load.
    if MetadataCatalog.get(name).get("thing_classes") is None:
        raise UserError(f"The dataset {name} does not name its classes: set thing_classes in MetadataCatalog.")
    classes = Classes.from_metadata(MetadataCatalog.get(name))
    labels, modes = range(len(classes)), (BoxMode.XYXY_ABS, BoxMode.XYWH_ABS)
    for record in records:
        for item in objects_of(record):
            if item.get("category_id") not in labels or item.get("bbox_mode") not in modes:
                raise UserError(
                    f"The dataset {name} has the annotation {item} for {record.get('file_name')}. Its bbox_mode must "
                    f"be XYXY_ABS or XYWH_ABS, and its category_id an index into thing_classes: 0 to {len(labels) - 1}."
                )
    return classes


@contextmanager
def restoring_catalog() -> Iterator[None]:
    """Afterwards the names that we register mean what they meant before."""
    before = [(catalog.data, dict(catalog.data)) for catalog in (DatasetCatalog, MetadataCatalog)]
    try:
        yield
    finally:
        for entries, earlier in before:
            for name in [name for name in entries if name.startswith(_OURS)]:
                del entries[name]
            entries |= {name: entry for name, entry in earlier.items() if name.startswith(_OURS)}


def register_folder(path: PathLike, images: PathLike = "") -> Dataset:
    """Registers the splits that a user's dataset has, as custom_train, custom_val, custom_test or custom_all."""
    dataset = read_folder(Path(path), Path(images) if images else None)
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
            MetadataCatalog.get(f"custom_{name}").set(source=_source(path, images))
    return dataset


def _source(*paths: PathLike) -> list[Path]:
    return [Path(path).expanduser().resolve() for path in paths if path]


def report(name: str, split: Split) -> None:
    boxes = sum(len(record["annotations"]) for record in split.records)
    logger.info(f"{name}: {len(split.records)} images, {boxes} boxes")
    for line in split.problems.lines():
        logger.warning(f"{name}: {line}")
