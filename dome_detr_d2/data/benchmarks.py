"""Registers AI-TOD-v2 and VisDrone2019-DET, as they are downloaded, from under $DETECTRON2_DATASETS."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import UserError
from ..io.files import read_json
from ..structures.classes import AITOD_CLASSES, VISDRONE_CLASSES, Classes
from .datasets.catalog import register, report
from .datasets.formats import visdrone
from .datasets.formats.coco import parse_coco
from .datasets.records import Record, Split

_AITOD_LAYOUT = """\
    aitod/annotations/aitodv2_{train,val,trainval,test}.json
    aitod/images/{train,val,trainval,test}/*.png"""
_VISDRONE_LAYOUT = """\
    visdrone/VisDrone2019-DET-{train,val,test-dev}/images/*.jpg
    visdrone/VisDrone2019-DET-{train,val,test-dev}/annotations/*.txt"""


def register_benchmarks() -> None:
    """Each is read on first use. A name that the user has registered is left alone."""
    for name in _READERS:
        if name not in DatasetCatalog or isinstance(DatasetCatalog[name], _Benchmark):
            register(name, _Benchmark(name), AITOD_CLASSES if name.startswith("aitod") else VISDRONE_CLASSES)
            MetadataCatalog.get(name).set(protocol=name.partition("_")[0])


def is_benchmark(name: str) -> bool:
    return name in _READERS


@dataclass
class _Benchmark:
    name: str
    records: list[Record] | None = None

    def __call__(self) -> list[Record]:
        if self.records is None:
            split = _READERS[self.name](Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser().absolute())
            for record in split.records:
                empty = sum(min(item["bbox"][2:]) < 1 for item in record["annotations"])
                split.problems.note("boxes under a pixel, not trained on", record["file_name"], empty)
            report(self.name, split)
            vars(MetadataCatalog.get(self.name)).update(
                split.classes.as_metadata()
            )  # `set` refuses the file's own ids.
            self.records = split.records
        return self.records


def _require(path: Path, root: Path, layout: str) -> Path:
    if not path.exists():
        raise UserError(
            f"{path} is missing. Expected under {root} (set DETECTRON2_DATASETS to look elsewhere):\n{layout}\n"
            "datasets/README.md says where to get it."
        )
    return path


def _read_visdrone(root: Path, name: str) -> Split:
    folder = root / "visdrone" / f"VisDrone2019-DET-{name}"
    labelled = name != "test-challenge"
    for part in ("images", "annotations") if labelled else ("images",):
        _require(folder / part, root, _VISDRONE_LAYOUT)
    return visdrone.read_split(folder, labelled=labelled)


def _read_aitod(root: Path, name: str) -> Split:
    path = _require(root / "aitod" / "annotations" / f"aitodv2_{name}.json", root, _AITOD_LAYOUT)
    split = parse_coco(read_json(path), path)

    # Copies of the dataset number the categories from 0 or from 1, so names decide.
    places = AITOD_CLASSES.labels_in(split.classes)
    if -1 in places or not split.class_counts().keys() <= set(places):
        raise UserError(f"{path} has the categories {split.classes.names}, but AI-TOD's are {AITOD_CLASSES.names}.")
    split.renumber(Classes(AITOD_CLASSES.names, tuple(split.classes.ids[place] for place in places)))

    images = root / "aitod" / "images"
    folders = [images / name]
    if name == "trainval" and not folders[0].exists() and (images / "train").exists():
        folders = [images / "train", images / "val"]  # trainval is only a copy of these.
    files = {file.name: file for folder in folders for file in _require(folder, root, _AITOD_LAYOUT).iterdir()}
    if missing := [record["file_name"] for record in split.records if record["file_name"] not in files]:
        raise UserError(
            f"{folders[0]} lacks {len(missing)} of the {len(split.records)} images, such as {missing[0]}. "
            "AI-TOD's xView part has to be generated: see datasets/README.md."
        )
    for record in split.records:
        record["file_name"] = str(files[record["file_name"]])
    return split


_READERS = {
    **{f"aitod_{x}": partial(_read_aitod, name=x) for x in ("train", "val", "trainval", "test")},
    **{
        f"visdrone_{x.replace('-', '_')}": partial(_read_visdrone, name=x)
        for x in ("train", "val", "test-dev", "test-challenge")
    },
}
