"""Reads the ground truth and any detector's saved results, as COCO files or as VisDrone's folders of text files."""

import logging
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from ..data.datasets.catalog import report
from ..data.datasets.discovery.endings import Endings, Parts, parts_of
from ..data.datasets.formats import visdrone
from ..data.datasets.formats.coco import category_id, id_key, parse_coco, read_box
from ..data.datasets.records import Record, Split, are_shares
from ..errors import UserError
from ..io.files import read_json, shared_ending
from ..io.images import IMAGE_SUFFIXES, read_size
from ..structures.classes import VISDRONE_CLASSES, Classes
from ..structures.detections import Detections
from .protocols import get_protocol
from .scoring import Scores, in_scoring_order, score

logger = logging.getLogger(__name__)


def score_saved(truth_path: Path, detections_path: Path, protocol_name: str, image_sizes: Path | None) -> Scores:
    protocol, truth = get_protocol(protocol_name), read_truth(truth_path, image_sizes)
    if truth_path.is_file():
        report(str(truth_path), truth)
    detections = read_detections(detections_path, truth)
    logger.info(f"{len(truth.records)} images, {len(np.unique(detections.images))} of them with detections.")
    names, ids = truth.classes.names, truth.classes.ids  # Exports can give two categories one name.
    labels = [name if names.count(name) == 1 else f"{name} ({i})" for name, i in zip(names, ids, strict=True)]
    return score(truth.records, detections, labels, protocol)


def read_truth(path: Path, image_sizes: Path | None = None) -> Split:
    """A COCO file, a VisDrone split, or that split's `annotations` folder. The records are `in_scoring_order`."""
    if path.is_dir():
        folder = path / "annotations" if (path / "annotations").is_dir() else path
        split = visdrone.read_annotations(folder)
        images = visdrone.files_by_stem(folder.absolute().parent / "images", IMAGE_SUFFIXES)
        for record in split.records:
            if record["image_id"] in images:
                record["height"], record["width"] = read_size(images[record["image_id"]])
    else:
        split = parse_coco(read_json(path), path)
    if not split.records:
        raise UserError(f"{path} lists no images. Give a COCO file, or a folder of VisDrone's .txt files.")
    if image_sizes is not None:
        _add_sizes(split.records, image_sizes)
    split.records = in_scoring_order(split.records)
    return split


def _add_sizes(records: list[Record], path: Path) -> None:
    sizes = read_json(path)
    try:
        for record in records:
            name = PureWindowsPath(record["file_name"])
            if size := sizes.get(name.stem) or sizes.get(name.name):
                record["height"], record["width"] = int(size["height"]), int(size["width"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f'{path} must look like {{"image stem": {{"width": 1360, "height": 765}}, ...}}.') from error


def read_detections(path: Path, truth: Split) -> Detections:
    """A COCO results list or a folder of VisDrone result files, in the files' order."""
    detections = _read_text_files(path, truth) if path.is_dir() else _read_coco_results(path, truth)
    if are_shares(detections.boxes):
        raise UserError(
            f"{path}: the boxes are shares of the images' sizes, and must be x, y, width, height in pixels."
        )
    return detections


def _read_text_files(folder: Path, truth: Split) -> Detections:
    files, images = visdrone.files_by_stem(folder), _ImageFinder(truth.records)
    if not files:
        raise UserError(f"{folder} holds no .txt files.")
    # These files number the classes as VisDrone does, whatever ids a COCO file of the truth gives them.
    if -1 in (places := VISDRONE_CLASSES.labels_in(truth.classes)):
        raise UserError(f"Text files hold VisDrone's classes, but the truth has {list(truth.classes.names)}.")
    class_of = np.array([-1, *places, -1])
    parts = []
    for file in files.values():
        rows = visdrone.read_rows(file)
        image = images.by_name(file.name, folder)
        parts.append(Detections(np.full(len(rows), image), class_of[rows[:, 5].astype(int)], rows[:, :4], rows[:, 4]))
    return Detections.join(parts)


def _read_coco_results(path: Path, truth: Split) -> Detections:
    entries = read_json(path)
    if not isinstance(entries, list):
        raise UserError(f"{path} is not a COCO results file, which is a list of detections.")
    images, classes = _ImageFinder(truth.records), _ClassFinder(truth.classes)
    rows = np.empty((len(entries), 7))
    for i, entry in enumerate(entries):
        try:
            name = entry.get("file_name")
            image = images.by_name(name, path) if name else images.by_id(entry["image_id"], path)
            x, y, w, h = read_box(entry)
            rows[i] = image, classes.of(entry, path), x, y, w, h, entry["score"]
        except UserError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path}: entry {i} needs an image, a category, a bbox of four numbers and a score."
            ) from error
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(1))):
        raise UserError(f"{path}: entry {bad[0]} has a bbox or score that is not a finite number.")
    if unknown := sorted(name for name, index in classes.by_name.items() if index < 0):
        if len(unknown) == len(classes.by_name):
            raise UserError(f"{path} has the classes {unknown}, but the truth has {list(truth.classes.names)}.")
        logger.warning(f"The truth has no class {', '.join(unknown)}, so those detections are not scored.")
    return Detections(rows[:, 0].astype(int), rows[:, 1].astype(int), rows[:, 2:6], rows[:, 6])


class _ClassFinder:
    """Finds a detection's class, by name if it has one: two datasets may number the same classes differently."""

    def __init__(self, classes: Classes) -> None:
        self.classes = classes
        unscored = (visdrone.IGNORED_REGION, visdrone.OTHERS) if classes == VISDRONE_CLASSES else ()
        self.by_id = dict.fromkeys(unscored, -1) | {category: i for i, category in enumerate(classes.ids)}
        self.by_name: dict[str, int] = {}

    def of(self, entry: dict[str, Any], source: Path) -> int:
        name = entry.get("category_name")
        if name is None:
            if (category := category_id(entry["category_id"])) not in self.by_id:
                raise UserError(
                    f"{source} has the category_id {category}, but the truth's are {list(self.classes.ids)}."
                )
            return self.by_id[category]
        if name not in self.by_name:
            # Of several categories with this name, such as an export's unused parent, the id picks one.
            index = self.by_id.get(entry.get("category_id", -1), -1)
            if index < 0 or self.classes.names[index] != name:
                (index,) = Classes((name,), (0,)).labels_in(self.classes)
            self.by_name[name] = index
        return self.by_name[name]


class _ImageFinder:
    def __init__(self, records: Sequence[Record]) -> None:
        self._paths = [PureWindowsPath(record["file_name"]) for record in records]
        self._by_id = {id_key(record["image_id"]): i for i, record in enumerate(records)}
        self._by_ending: Endings[int] = Endings()
        for i, path in enumerate(self._paths):
            self._by_ending.add(_without_suffix(path), i)
        self._known: dict[str, int] = {}
        self._name_of: dict[int, str] = {}

    def by_id(self, image_id: object, source: Path) -> int:
        if id_key(image_id) not in self._by_id:
            raise UserError(f"{source} has detections for the image_id {image_id!r}, which the truth lacks.")
        return self._by_id[id_key(image_id)]

    def by_name(self, name: str, source: Path) -> int:
        """Folders and suffixes count only where they tell two images apart."""
        if name not in self._known:
            wanted = PureWindowsPath(name)
            _, candidates = self._by_ending.closest(_without_suffix(wanted))
            if not candidates:
                raise UserError(f"{source} has detections for {name}, which the truth lacks.")
            ranked = sorted((shared_ending(self._paths[i], wanted), i) for i in candidates)
            if len(ranked) > 1 and ranked[-1][0] == ranked[-2][0]:
                raise UserError(f"{source}: {name} could be {len(candidates)} of the truth's images.")
            image = self._known[name] = ranked[-1][1]
            if (other := self._name_of.setdefault(image, name)) != name:
                raise UserError(
                    f"{source} has detections for {other} and for {name}, but the truth has one such image."
                )
        return self._known[name]


def _without_suffix(path: PureWindowsPath) -> Parts:
    return (*parts_of(path.parent), *parts_of(path.stem))
