"""A dataset folder with a label file for each image: YOLO, Pascal VOC, VisDrone or DOTA."""

import logging
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from ..errors import UserError
from ..files import comparable
from .checks import check_boxes, measure_image
from .classes import VISDRONE_CLASSES, Classes, plain_name
from .formats import dota, text, visdrone, voc, yolo
from .images import IMAGE_SUFFIXES
from .pairing import SplitFinder, pair_labels
from .pictures import is_our_picture
from .records import Record, Split
from .splits import UNSPLIT, split_of

logger = logging.getLogger(__name__)

# A folder may hold the same labels in two formats. The one with more files is read, or else the earlier here.
READERS = {"Pascal VOC": voc, "VisDrone": visdrone, "DOTA": dota, "YOLO": yolo}
_ROWS_TO_TELL_BY = 25


def read_label_folder(root: Path, files: list[PurePath]) -> tuple[str, dict[str, Split]]:
    """The format's name, and the splits by their names on disk. There are none if no file labels an image."""
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    kind, labels, others = _find_labels(root, files, images)
    if not (label_of := pair_labels(labels, images, root)):
        return kind, {}
    description = yolo.find_description(root, files) if kind == "YOLO" else None
    read = partial(yolo.read_labels, keypoints=description.keypoints) if description else READERS[kind].read_labels
    find_split = SplitFinder(root, description.places if description else {}, others)
    folders = {image.parent for image in label_of}
    named = {image: find_split(image, label_of.get(image)) for image in images if image.parent in folders}
    splits = _Splits(root, named, label_of)

    for image in images:
        label, split = label_of.get(image), splits.of(named.get(image) or find_split(image, None))
        if label is None and is_our_picture(root / image):
            continue
        if image in named and named[image] is None and splits.are_named:
            split.problems.note("images that are in no split, left out", image)
        elif label is None and not (kind == "YOLO" and image in named):
            split.problems.note("images without a label file, left out", image)
        elif size := measure_image(root / image, split.problems):
            record: Record = {"image_id": image.as_posix(), "file_name": str(root / image), "annotations": []}
            split.records.append(record := record | size)
            if label is None:
                split.problems.note("images without a label file, which in YOLO's format show no objects", image)
            else:
                read(root / label, record, split.problems)
    for label in sorted(set(labels) - set(label_of.values())):
        splits.of(find_split(label, None)).problems.note("label files without an image, left out", label)

    _number_classes(list(splits.by_name.values()), kind, description)
    for split in splits.by_name.values():
        _shorten_ids(split)
        for record in split.records:
            image = Path(record["file_name"]).relative_to(root)
            check_boxes(record, root / label_of.get(image, image), split.problems)
    return kind, splits.by_name


class _Splits:
    """The splits that have labelled images. Two folders for one split, such as val and valid, share it."""

    def __init__(self, root: Path, named: dict[PurePath, str | None], label_of: dict[PurePath, PurePath]) -> None:
        self._names: dict[str | None, str] = {}
        for name in dict.fromkeys(filter(None, map(named.get, label_of))):
            self._names.setdefault(split_of(name), name)
        self.are_named = bool(self._names)
        stray = next((image for image in label_of if named[image] is None), None)
        if stray and self.are_named and "train" not in self._names:
            raise UserError(f"{root / stray} is in no split, and there is no train split. Name its folder train.")
        self.by_name = {name: Split([], Classes((), ())) for name in self._names.values() or [UNSPLIT]}

    def of(self, name: str | None) -> Split:
        """What belongs to none is reported with the training split."""
        known = self._names.get(split_of(name or "")) or self._names.get("train")
        return self.by_name[known or next(iter(self.by_name))]


def _find_labels(root: Path, files: list[PurePath], images: list[PurePath]) -> tuple[str, list, list]:
    """The format, its files, and the other text files."""
    names = {comparable(name) for image in images for name in (image.stem, image.name)}
    folders = defaultdict(list)
    for file in files:
        if file.suffix.lower() in (".txt", ".xml") and not file.name.lower().endswith(".aux.xml"):
            folders[file.parent, file.suffix.lower()].append(file)

    found: dict[str, list[PurePath]] = {kind: [] for kind in READERS}
    blank: list[PurePath] = []
    for (_, suffix), members in folders.items():
        paired = [file for file in members if comparable(file.stem) in names]
        kind = "Pascal VOC" if suffix == ".xml" else _text_format(root, paired)
        if paired:
            # Beside the labels lie a README or a list of classes, and labels whose image is gone.
            unpaired = sorted(set(members) - set(paired))
            labels = paired + [file for file in unpaired if suffix == ".xml" or _looks_like_labels(root / file)]
            (found[kind] if kind else blank).extend(labels)

    kind = max(found, key=lambda kind: len(found[kind])) if any(found.values()) else "YOLO"
    for other, unused in found.items():
        if unused and other != kind:
            logger.warning(f"{len(unused)} label files in {other}'s format, such as {unused[0]}, are not used.")
    labels = found[kind] + (blank if kind != "Pascal VOC" else [])
    texts = {file for file in files if file.suffix.lower() == ".txt"}
    return kind, sorted(labels), sorted(texts.difference(blank, *found.values()))


def _text_format(root: Path, files: list[PurePath]) -> str | None:
    """What most of the files' first rows look like, so that a faulty row is then reported as faulty."""
    votes: Counter[str] = Counter()
    for file in files:
        with suppress(UserError):  # Reading it as labels will report this.
            if row := next(text.read_rows(root / file), None):
                votes["DOTA" if dota.fits(row.fields) else "VisDrone" if visdrone.fits(row.fields) else "YOLO"] += 1
        if votes.total() == _ROWS_TO_TELL_BY:
            break
    return max(votes, key=votes.__getitem__, default=None)


def _looks_like_labels(path: Path) -> bool:
    with suppress(UserError):
        row = next(text.read_rows(path), None)
        return len(text.numbers(row.fields[:5])) == 5 if row else path.stat().st_size == 0
    return False


def _number_classes(splits: list[Split], kind: str, description: yolo.Description | None) -> None:
    """The readers leave a class's number or name in `category_id`. This makes it an index into `classes`."""
    used: Counter[Any] = sum((split.class_counts() for split in splits), Counter())
    if kind == "VisDrone":
        classes, index_of = VISDRONE_CLASSES, {i: i for i in range(len(VISDRONE_CLASSES))}
    elif kind == "YOLO":
        if description:
            description.check_numbering(used)
        else:
            logger.warning("There is no data.yaml or classes.txt, so the classes are named by their numbers.")
        names = dict(sorted((description.names if description else {i: str(i) for i in used}).items()))
        classes, index_of = Classes(tuple(names.values()), tuple(names)), {k: i for i, k in enumerate(names)}
    else:
        # Names are typed by hand, so "Car" and "car" are one class, with its commonest spelling.
        spelling = dict(sorted({plain_name(name): name for name, _ in reversed(used.most_common())}.items()))
        classes = Classes(tuple(spelling.values()), tuple(range(1, len(spelling) + 1)))
        place = {key: i for i, key in enumerate(spelling)}
        index_of = {name: place[plain_name(name)] for name in used}

    for split in splits:
        split.classes = classes
        for record in split.records:
            for annotation in record["annotations"]:
                key = annotation["category_id"]
                index = annotation["category_id"] = index_of.get(key)
                if index is None:
                    split.problems.note(f"boxes of class {key}, which has no name, left out", record["image_id"])
                elif isinstance(key, str) and key != classes.names[index]:
                    split.problems.note(f"boxes called {key!r}, taken as {classes.names[index]!r}", record["image_id"])
            record["annotations"] = [item for item in record["annotations"] if item["category_id"] is not None]


def _shorten_ids(split: Split) -> None:
    """An image's id is its stem, if that tells the split's images apart, and else its path."""
    stems = [PurePath(record["file_name"]).stem for record in split.records]
    if len(set(stems)) == len(stems):
        for record, stem in zip(split.records, stems, strict=True):
            record["image_id"] = stem
