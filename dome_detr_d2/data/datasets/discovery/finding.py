"""From what the user names to the labels that are meant."""

from pathlib import Path, PurePath

from ....errors import UserError
from ....io.files import comparable, read_json
from ..records import Problems
from ..splits import split_of
from .choosing import Reader, choose
from .coco_folder import CocoReader, find_coco_files, folder_around
from .declaration import SUFFIXES, Declaration, read_declaration
from .declared import Declared, find_declarations
from .inventory import Inventory
from .label_files import LabelFiles
from .label_folder import label_readers
from .places import base_folder, lie_outside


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

    reader = choose(readers, inventory.root) if readers else None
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
