"""A user's dataset, in whichever format it is."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import UserError
from ...io.images import UNREAD_IMAGE_SUFFIXES
from ...structures.classes import CategoryId, Classes, id_order, plain_name
from .discovery.finding import find_labels
from .discovery.inventory import Inventory, normal
from .records import Problems, Record, Split
from .splits import SPLITS, split_of

LAYOUT = """\
    COCO                  DIR/annotations/train.json with images in DIR/train/ or DIR/images/,
                          or DIR/train/_annotations.coco.json beside its images
    YOLO, VisDrone, DOTA  a .txt file named like each image, such as DIR/train/labels/a.txt for DIR/train/images/a.jpg
    Pascal VOC            an .xml file named like each image
If the images lie elsewhere, name their folder with --images or dataset.images."""


@dataclass
class Dataset:
    format: str
    splits: dict[str, Split]  # By their names on disk. All have the same classes: those that have boxes.
    root: Path  # It holds every image, and their names are relative to it.
    problems: Problems = field(default_factory=Problems)  # Those of the dataset as a whole.

    @property
    def classes(self) -> Classes:
        return next(iter(self.splits.values())).classes

    def by_role(self) -> dict[str, list[Record]]:
        """The records under train, val and test. A lone split, whatever its name, is for training."""
        lone = len(self.splits) == 1
        return {"train" if lone else split_of(name) or name: split.records for name, split in self.splits.items()}


def read_folder(path: Path, images: Path | None = None) -> Dataset:
    """`path` is a folder, a YOLO YAML file or a COCO file. `images` is the images' folder, if they lie elsewhere."""
    path, images, problems = normal(path), images and normal(images), Problems()
    if images and not images.is_dir():
        raise UserError(f"There is no folder of images {images}.")
    inventory, reader = find_labels(path, images, problems)
    for image in inventory.images(UNREAD_IMAGE_SUFFIXES):
        problems.note("images in a format that we do not read, left out", image)
    if reader is None:
        lines = [f"{path} has no labelled images in a format that we read.", *problems.lines(), "Expected:", LAYOUT]
        raise UserError("\n".join(lines))

    splits = dict(sorted(reader.splits.items(), key=lambda item: (*SPLITS, None).index(split_of(item[0]))))
    problems.include(reader.problems)
    for name, split in splits.items():
        if not split.records:
            raise UserError(f"{path}: no image of the split {name} can be used: {'; '.join(split.problems.lines())}")
    classes = _classes_in_use(splits, path, problems)
    for split in splits.values():
        split.renumber(classes)
    dataset = Dataset(reader.format, splits, _root(inventory, splits), problems)
    _note_scoring_problems(dataset)
    return dataset


def _root(inventory: Inventory, splits: dict[str, Split]) -> Path:
    """The nearest folder that holds every image: the labels', the one above it, or else the images' own."""
    folders = {Path(record["file_name"]).parent for split in splits.values() for record in split.records}
    common = Path(os.path.commonpath(folders))
    around = (folder for folder in (inventory.root, inventory.root.parent) if common.is_relative_to(folder))
    return next(around, inventory.image_folder or common)


def _classes_in_use(splits: dict[str, Split], path: Path, problems: Problems) -> Classes:
    """The categories that have boxes. They are matched across splits by name, and keep the first split's ids."""
    names: dict[CategoryId, str] = {}
    in_use = set()
    for name, split in splits.items():
        listed, counts = split.classes, split.class_counts()
        for repeated in (name for name, count in Counter(listed.names[i] for i in counts).items() if count > 1):
            raise UserError(f"{path}: two categories of the {name} split are called {repeated!r}.")
        so_far = Classes(tuple(names.values()), tuple(names))
        known = listed.find_in(so_far)
        for i in sorted(counts):
            in_use.add(own := listed.names[i])
            if (index := known[i]) is None and (other := names.setdefault(listed.ids[i], own)) != own:
                raise UserError(f"{path}: category {listed.ids[i]} is {own!r} in {name}, but also {other!r}.")
            if index is not None and so_far.names[index] != own:
                problems.note(f"boxes called {own!r}, taken as {so_far.names[index]!r}", f"in {name}", counts[i])
    if not names:
        reasons = [line for own in (*(split.problems for split in splits.values()), problems) for line in own.lines()]
        raise UserError(" ".join([f"{path} has no boxes.", *reasons]))
    if unused := sorted({name for split in splits.values() for name in split.classes.names} - in_use):
        problems.note("categories without boxes, left out", ", ".join(unused), len(unused))
    ids = tuple(sorted(names, key=id_order))
    return Classes(tuple(names[i] for i in ids), ids)


def _note_scoring_problems(dataset: Dataset) -> None:
    names, problems = dataset.classes.names, dataset.problems
    spellings = defaultdict(list)
    for name in names:
        spellings[plain_name(name)].append(name)
    for alike in (alike for alike in spellings.values() if len(alike) > 1):
        reason = f"classes that differ only in case or separators, kept apart: {' and '.join(map(repr, alike))}"
        problems.note(reason, alike[0], len(alike))

    counts = {split_of(name): split.class_counts() for name, split in dataset.splits.items()}
    if "train" in counts:
        untaught = [name for i, name in enumerate(names) if i not in counts["train"]]
        problems.note("classes without a box in the train split", ", ".join(untaught), len(untaught))
    for name, split in dataset.splits.items():
        problems.note("splits without boxes", name, not counts[split_of(name)])
        for record in split.records:
            difficult = sum(item.get("difficult", False) for item in record["annotations"])
            problems.note(
                "boxes marked difficult, trained on but not scored", Path(record["file_name"]).name, difficult
            )
