"""A user's dataset folder, in whichever format it is."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import UserError
from ..files import list_files
from .classes import CategoryId, Classes, id_order
from .coco_folder import read_coco_folder
from .label_folder import read_label_folder
from .records import Problems, Split
from .splits import split_of

logger = logging.getLogger(__name__)

LAYOUT = """\
    COCO                  DIR/annotations/train.json with images in DIR/train/ or DIR/images/,
                          or DIR/train/_annotations.coco.json beside its images
    YOLO, VisDrone, DOTA  a .txt file named like each image, such as DIR/train/labels/a.txt for DIR/train/images/a.jpg
    Pascal VOC            an .xml file named like each image"""


@dataclass
class Dataset:
    format: str
    splits: dict[str, Split]  # By their names on disk. All have the same classes: those that have boxes.
    root: Path  # The folder that the images' names are told relative to.
    problems: Problems = field(default_factory=Problems)  # Those that belong to no one split.

    @property
    def classes(self) -> Classes:
        return next(iter(self.splits.values())).classes


def read_folder(path: Path, images: Path | None = None) -> Dataset:
    """`path` is a folder, a YOLO YAML file or a COCO file. `images` is the images' folder, if they lie elsewhere."""
    root = path.parent if path.is_file() else path
    if not root.is_dir():
        raise UserError(f"There is no dataset folder {root}.")
    files = list_files(root)
    kind, splits = "COCO", read_coco_folder(root, files)
    if not splits:
        kind, splits = read_label_folder(root, files)
    if not splits:
        raise UserError(f"{root} has no labelled images in a format that we read. Expected:\n{LAYOUT}")
    for name, split in splits.items():
        if not split.records:
            raise UserError(f"{root}: no image of the split {name} can be used: {'; '.join(split.problems.lines())}")
    splits = dict(sorted(splits.items(), key=lambda item: ("train", "val", "test", None).index(split_of(item[0]))))
    classes = _classes_in_use(splits, root)
    for split in splits.values():
        split.renumber(classes)
    return Dataset(kind, splits, root)


def _classes_in_use(splits: dict[str, Split], root: Path) -> Classes:
    """The categories that have boxes. Splits agree by name, and the first split's ids count."""
    names: dict[CategoryId, str] = {}
    for name, split in splits.items():
        listed, used = split.classes, sorted(split.class_counts())
        for repeated in (name for name, count in Counter(listed.names[i] for i in used).items() if count > 1):
            raise UserError(f"{root}: two categories of the {name} split are called {repeated!r}.")
        known = listed.find_in(Classes(tuple(names.values()), tuple(names)))
        for i in (i for i in used if known[i] is None):
            if (other := names.setdefault(listed.ids[i], listed.names[i])) != listed.names[i]:
                raise UserError(
                    f"{root}: category {listed.ids[i]} is {listed.names[i]!r} in {name}, but also {other!r}."
                )
    if not names:
        reasons = [line for split in splits.values() for line in split.problems.lines()]
        raise UserError(" ".join([f"{root} has no boxes.", *reasons]))
    if unused := {name for split in splits.values() for name in split.classes.names} - set(names.values()):
        logger.warning(f"Categories without boxes, left out: {', '.join(sorted(unused))}")
    ids = tuple(sorted(names, key=id_order))
    return Classes(tuple(names[i] for i in ids), ids)
