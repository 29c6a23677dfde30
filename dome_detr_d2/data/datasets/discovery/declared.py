"""The splits that a dataset's YAML files give."""

import os
from collections import defaultdict
from pathlib import Path, PurePath

from ....errors import UserError
from ..records import Problems
from ..splits import is_split_word
from .assigning import ImageLists, Members, assign, images_by_split, read_list
from .declaration import SUFFIXES, Declaration, read_declaration
from .inventory import Inventory, normal
from .pairing import yolo_label_folder
from .places import PlaceFinder, base_folder, place_of


def find_declarations(inventory: Inventory, problems: Problems) -> list[Declaration]:
    """The nearest first. Deep in the folder may lie a program's examples, so there a file must lead to these images."""
    files = sorted(inventory.with_suffix(*SUFFIXES), key=lambda file: len(file.parts))
    found = [item for file in files if len(file.parts) <= 2 and (item := read_declaration(inventory.path(file)))]
    if any(item.places for item in found):
        return found
    for file in (file for file in files if len(file.parts) > 2):
        try:
            item = read_declaration(inventory.path(file))
        except UserError as error:
            problems.note("YAML files that cannot be read, passed over", error)
            continue
        places = [place_of(entry, base_folder(item)) for entry in item.places.get("train", [])] if item else []
        if item and places and all(place.exists() and place.is_relative_to(inventory.root) for place in places):
            found.append(item)
        elif item:
            problems.note("YAML files more than a folder deep whose train split is not here, not used", file)
    return found


class Declared:
    """Follows `declarations`, which must agree. What they lead to outside the dataset's folder joins `inventory`.

    Args:
        chosen: whether the user named the one YAML file, instead of its folder.

    Attributes:
        source, assignment: the file that gives the splits, and those, or None if no file does.
    """

    def __init__(self, declarations: list[Declaration], inventory: Inventory, chosen: bool) -> None:
        self.declarations, self.chosen, self.problems = declarations, chosen, Problems()
        self._inventory = inventory
        self.source = self.assignment = None
        if ranked := sorted((item for item in declarations if item.places), key=lambda item: -len(item.places)):
            members = self._members(ranked[0], self.problems)
            self._check(ranked[0], images_by_split(members), ranked[1:])
            self.source, self.assignment = ranked[0].source, assign(members, self.problems)
            given = {place for own in members.values() for place in own}
            for file in (f for f in inventory.with_suffix(".txt") if is_split_word(f.stem) and f not in given):
                self.problems.note(f"lists that {ranked[0].source.name} does not give, not used", file)

    def _check(self, first: Declaration, images: dict[str, set[PurePath]], others: list[Declaration]) -> None:
        for split in (split for split in ("train", "val") if images.get(split) == set()):
            raise UserError(f"{first.source} gives {', '.join(first.places[split])} for {split}, which has no images.")
        for other in others:
            for split, theirs in images_by_split(self._members(other, Problems())).items():
                if theirs != images.get(split):
                    raise UserError(
                        f"{first.source} and {other.source} give different images for {split}. "
                        "Name the one that is meant instead of the folder."
                    )

    def _members(self, declaration: Declaration, problems: Problems) -> Members:
        inventory = self._inventory
        places = PlaceFinder(inventory, self.chosen, problems).find_all(declaration)
        images: dict[Path, set[PurePath]] = {place: set() for own in places.values() for place in own}
        for folder in (place for place in images if place.is_dir() and not place.is_relative_to(inventory.root)):
            inventory.add(folder)
            inventory.add(yolo_label_folder(folder))

        by_folder = defaultdict(list)
        for image in inventory.images():
            by_folder[image.parent].append(image)
        for name, own in by_folder.items():
            for place in images.keys() & {inventory.path(name), *inventory.path(name).parents}:
                images[place].update(own)
        if files := [(place, split) for split, own in places.items() for place in own if place.is_file()]:
            lists = ImageLists(inventory, inventory.images(), problems)
            images |= {file: self._listed(file, split, lists) for file, split in files}
        return {split: {inventory.name_of(place): images[place] for place in own} for split, own in places.items()}

    def _listed(self, path: Path, split: str, lists: ImageLists) -> set[PurePath]:
        """Each line is first taken for a path, as YOLO does, and only then looked up by its ending."""
        inventory, images, rest = self._inventory, set(), []
        for entry in read_list(path):
            paths = (normal(folder / entry) for folder in (path.parent, inventory.root))
            file = None if inventory.image_folder else next(filter(os.path.isfile, paths), None)
            # A copied dataset's lists still lead to the original, but the user named the copy.
            if file is None or not (self.chosen or file.is_relative_to(inventory.root) or not lists.has(entry)):
                rest.append(entry)
                continue
            images.add(name := inventory.name_of(file))
            if name not in inventory.files:
                inventory.add(file)
                inventory.add(yolo_label_folder(file.parent) / f"{file.stem}.txt")
        return images | lists.locate(inventory.name_of(path), rest, split)
