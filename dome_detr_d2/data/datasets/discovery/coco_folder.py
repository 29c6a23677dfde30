"""A dataset with a COCO file for each split."""

import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path, PurePath

from ....errors import UserError
from ....io.files import read_json
from ....io.pictures import is_our_picture
from ..checks import check_boxes, measure_image
from ..formats.coco import parse_coco
from ..records import Problems, Record, Split
from ..splits import UNSPLIT, is_split_word, split_name, split_of
from .assigning import assign, listed_members
from .declared import Declared
from .inventory import Inventory
from .locating import ImageLocator

# COCO's own folder has files for other tasks, and a run's output folder may lie inside the dataset.
_NOT_BOXES = re.compile(r"^(person_keypoints_|captions_|image_info_|metrics\.json$)")
_FOR_LABELS = re.compile(r"(?<![a-z])(annot[a-z]*|ann(s|os?)?|labels?|jsons?|instances)(?![a-z])", re.IGNORECASE)
_DEEPEST = 2  # Folders between the dataset's and a COCO file.


def folder_around(file: Path) -> Path:
    """The dataset folder of a COCO file, which may lie in one named after labels, after its split, or both."""
    folder = file.parent
    for _ in range(_DEEPEST):
        if _FOR_LABELS.fullmatch(folder.name) or is_split_word(folder.name):
            folder = folder.parent
    return folder


def find_coco_files(inventory: Inventory, problems: Problems) -> dict[PurePath, dict]:
    """The contents of each JSON file that is meant as a COCO annotation file."""
    found = {}
    for file in inventory.with_suffix(".json"):
        if _NOT_BOXES.match(file.name):
            continue
        if len(file.parts) > _DEEPEST + 1:
            if _FOR_LABELS.search(file.name) or split_of(file.name):
                problems.note(f"JSON files more than {_DEEPEST} folders deep, not read", file)
            continue
        try:
            contents = read_json(inventory.path(file))
        except UserError as error:
            if split_of(file) or "annotation" in str(file).lower():
                raise
            problems.note("JSON files that cannot be read, passed over", error)
            continue
        if isinstance(contents, dict) and len(contents.keys() & {"images", "annotations", "categories"}) >= 2:
            found[file] = contents
    return found


class CocoReader:
    """Reads COCO files, given with their contents.

    Args:
        texts: text files, of which those such as `train.txt` divide a single COCO file that is named after no split.
        chosen: whether the user named the one file, instead of its folder.
        declared: the YAML files, whose splits take precedence over those of `texts`.
    """

    format = "COCO"
    is_declared = True  # A COCO file lists its images, as a YAML file does.

    def __init__(
        self,
        found: dict[PurePath, dict],
        texts: list[PurePath],
        inventory: Inventory,
        chosen: bool,
        declared: Declared | None = None,
    ) -> None:
        self.labels, self.problems, self._declared = list(found), Problems(), declared
        self._found, self._texts, self._inventory, self._chosen = found, texts, inventory, chosen

    def __str__(self) -> str:
        return f"COCO labels in {', '.join(map(str, self.labels[:3]))}"

    @property
    def images(self) -> Collection[PurePath]:
        return {self._name(record) for split in self.splits.values() for record in split.records}

    @cached_property
    def splits(self) -> dict[str, Split]:
        """By their names on disk."""
        inventory, splits, listed = self._inventory, {}, set()
        images = inventory.images()
        locator = ImageLocator(inventory, images)
        for name, file in self._one_for_each_split().items():
            splits[name] = split = parse_coco(self._found.pop(file), inventory.path(file))
            listed |= self._attach_images(split, file, locator)

        folders = {image.parent for image in listed}
        for image in images:
            is_expected = image in listed or (self._chosen and image.parent not in folders)
            if not is_expected and not is_our_picture(inventory.path(image)):
                self.problems.note("images that no COCO file lists, left out", image)
        return self._divide(splits[UNSPLIT]) if UNSPLIT in splits else splits

    def _name(self, record: Record) -> PurePath:
        return self._inventory.name_of(Path(record["file_name"]))

    def _one_for_each_split(self) -> dict[str, PurePath]:
        files, root = self.labels, self._inventory.root
        if len(files) == 1:
            return {split_name(files[0]) or UNSPLIT: files[0]}
        way_out = "Move one out of the dataset, or name the one that is meant instead of the folder."
        named: dict[str, PurePath] = {}
        for file in files:
            if (split := split_of(file)) is not None and named.setdefault(split, file) != file:
                raise UserError(f"{root}: both {named[split]} and {file} could be the {split} split. {way_out}")
        if "train" not in named and len(joint := [file for file in files if "trainval" in str(file).lower()]) == 1:
            named["train"] = joint[0]
        for file in (file for file in files if file not in named.values()):
            if "train" not in named:
                other = next(other for other in files if other != file)
                raise UserError(
                    f"{root} has {file} and {other}, and no COCO file or folder is named train. Call them train.json "
                    "and val.json, or name the one that is meant instead of the folder."
                )
            self.problems.note("COCO files that are not named train, val or test, not used", file)
        return {split_name(file) or split: file for split, file in named.items()}

    def _attach_images(self, split: Split, source: PurePath, locator: ImageLocator) -> set[PurePath]:
        """Points each record at its image on disk, and counts what cannot be used. Gives the images that are there."""
        inventory, listed = self._inventory, split.records
        files = locator.locate([record["file_name"] for record in listed], source, split_of(source))
        if not any(files):
            example = f", such as {listed[0]['file_name']}," if listed else ""
            raise UserError(
                f"{inventory.path(source)}: none of its {len(files)} images{example} is under "
                f"{inventory.image_folder or inventory.root}. Name their folder with --images or dataset.images."
            )
        records: dict[PurePath, Record] = {}
        for record, file in zip(listed, files, strict=True):
            if file is None:
                split.problems.note("listed images that are not in the folder, left out", record["file_name"])
            elif file in records:  # Each entry alone would teach the other's objects as background.
                split.problems.note("images that are listed twice, joined", record["file_name"])
                for key in record.keys() & {"annotations", "ignored_regions"}:
                    records[file].setdefault(key, []).extend(record[key])
            elif size := measure_image(inventory.path(file), split.problems):
                listed_size = (record.get("height", size["height"]), record.get("width", size["width"]))
                records[file] = record | size | {"file_name": str(inventory.path(file)), "listed_size": listed_size}
        split.records = list(records.values())
        check_boxes(split, [inventory.path(source)] * len(records))
        return set(filter(None, files))

    def _divide(self, whole: Split) -> dict[str, Split]:
        images = list(map(self._name, whole.records))
        if self._declared and (assignment := self._declared.assignment):
            self.problems.include(self._declared.problems)
        else:
            assignment = assign(listed_members(self._inventory, self._texts, images, self.problems), self.problems)
        if not assignment.names:
            return {UNSPLIT: whole}
        self.problems.include(whole.problems)
        splits: dict[str, Split] = {}
        for image, record in zip(images, whole.records, strict=True):
            # If no list is for train, the unlisted images are.
            if split := assignment.split_by_image.get(image, None if "train" in assignment.names else "train"):
                splits.setdefault(assignment.names.get(split, split), Split([], whole.classes)).records.append(record)
            else:
                self.problems.note("images that are in no split, left out", image)
        return splits or {UNSPLIT: Split([], whole.classes, self.problems)}
