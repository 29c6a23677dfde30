"""Finds the labels at the path that the user names, and chooses one set if there are several."""

from pathlib import Path, PurePath

import numpy as np

from ....errors import UserError
from ....io.files import comparable, read_json
from ....structures.classes import plain_name
from ..records import Problems, box_array, objects_of
from ..splits import split_of
from .coco_folder import CocoReader, find_coco_files, folder_around
from .declaration import SUFFIXES, Declaration, read_declaration
from .declared import Declared, base_folder, find_declarations, lie_outside
from .inventory import Inventory
from .label_files import LabelFiles
from .label_folder import LabelReader, label_readers

Reader = CocoReader | LabelReader

_TOLERANCE = 1.5  # In pixels. Converters round, and some count from 1.


def find_labels(path: Path, images: Path | None, problems: Problems) -> tuple[Inventory, Reader | None]:
    """The dataset's files, and the labels to read, if there are any. Other labels are noted in `problems`."""
    if path.is_dir():
        (inventory := Inventory(path, images, problems)).add(path)
        return inventory, _search(inventory, None, problems)
    if not path.is_file():
        raise UserError(f"There is no dataset folder or file {path}.")
    if path.suffix.lower() == ".json":
        contents, inventory = read_json(path), Inventory(folder_around(path), images, problems)
        if not images:
            inventory.add(inventory.root)
        return inventory, CocoReader({inventory.name_of(path): contents}, [], inventory, chosen=True)
    if path.suffix.lower() not in SUFFIXES or not (declaration := read_declaration(path)):
        raise UserError(f"{path} is no dataset. Name a folder, a COCO file, or a YAML file with train, val and names.")
    base = base_folder(declaration)
    # YOLO's labels lie beside a folder called images.
    inventory = Inventory(base.parent if base.name == "images" else base, images, problems)
    if not lie_outside(declaration, inventory.root):
        inventory.add(inventory.root)
    return inventory, _search(inventory, declaration, problems)


def _search(inventory: Inventory, chosen: Declaration | None, problems: Problems) -> Reader | None:
    coco = {} if chosen else find_coco_files(inventory, problems)
    files, count = LabelFiles(inventory), len(inventory.files)
    readers: list[Reader] = []
    declared = None
    if files.by_format or not any(map(split_of, coco)):  # COCO files that are named after splits need no YAML file.
        declarations = [chosen] if chosen else find_declarations(inventory, problems)
        declared = Declared(declarations, inventory, chosen is not None)
        if len(inventory.files) > count:
            files = LabelFiles(inventory)
    if coco:
        readers.append(CocoReader(coco, files.texts, inventory, chosen=False, declared=declared))
    if declared and (files.by_format or not coco):
        readers += label_readers(files, inventory, declared)

    reader = _choose(readers, inventory.root) if readers else None
    _note_unused(files, set(reader.labels if reader else ()), inventory, problems)
    return reader


def _note_unused(files: LabelFiles, used: set[PurePath], inventory: Inventory, problems: Problems) -> None:
    stems = {comparable(image.stem) for image in inventory.images()}
    others = [file for file in inventory.with_suffix(".json", ".geojson", ".csv") if comparable(file.stem) in stems]
    reasons = {f"label files in {kind}'s format, not used": labels for kind, labels in files.by_format.items()}
    reasons["label files without an image, left out"] = files.strays
    reasons["files named like an image that hold no labels that we read, not used"] = files.unclear + others
    for reason, members in reasons.items():
        for file in (file for file in members if file not in used):
            problems.note(reason, file)


def _choose(readers: list[Reader], root: Path) -> Reader:
    """The first of `readers`. They must agree, since we cannot guess which is current.

    Leftovers are ignored: undeclared labels for less than half of the images that the largest set labels.
    """
    if len(readers) == 1:
        return readers[0]
    try:
        images = {reader: set(reader.images) for reader in readers}
        most = max(images.values(), key=len)
        readers = [r for r in readers if r.is_declared or 2 * len(images[r]) >= len(most) or not images[r] <= most]
        faults = [(other, _difference(readers[0], other)) for other in readers[1:]]
    except UserError as error:
        raise _conflict(readers[0], readers[1], root, f"and one of them cannot be read ({error})") from error
    for other, image in faults:
        if image:
            raise _conflict(readers[0], other, root, f"which differ for {image}")
    return readers[0]


def _conflict(one: Reader, other: Reader, root: Path, why: str) -> UserError:
    return UserError(
        f"{root} has {one}, and {other}, {why}. Instead of the folder, name the YAML file, the COCO file or the "
        "labels' own folder, with the images' folder as --images or dataset.images. Or move the stale labels away."
    )


def _difference(one: Reader, other: Reader) -> str | None:
    """An image that the two give different objects or put in different splits."""
    ours, theirs = _objects(one), _objects(other)
    for image in ours | theirs:
        if image not in ours or image not in theirs:
            return image
        (split, names, boxes), (their_split, their_names, their_boxes) = ours[image], theirs[image]
        same_classes = names == their_names or all(map(str.isdecimal, their_names))  # YOLO's may have no names.
        same_boxes = boxes.shape == their_boxes.shape and np.abs(boxes - their_boxes).max() <= _TOLERANCE
        if not (same_classes and same_boxes and their_split in (split, None)):
            return image
    return None


def _objects(reader: Reader) -> dict[str, tuple[str | None, list[str], np.ndarray]]:
    """The split, the class names and the coordinates of each image that has objects, whatever their order."""
    return {
        record["file_name"]: (
            split_of(name),
            sorted(plain_name(split.classes.names[item["category_id"]]) for item in objects),
            np.sort(box_array(objects), axis=0),
        )
        for name, split in reader.splits.items()
        for record in split.records
        if (objects := objects_of(record))
    }
