"""Finds the folders, lists and images that a dataset's YAML files give for each split."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePath, PureWindowsPath

from ....errors import UserError
from ..records import Problems
from ..splits import is_split_word, split_of
from .assigning import ImageLists, Members, assign, images_by_split, read_list
from .declaration import SUFFIXES, Declaration, read_declaration
from .endings import Endings, Parts, parts_of
from .inventory import Inventory, normal
from .pairing import yolo_label_folder

# Roboflow and CVAT write these whether or not they exported the split.
_BOILERPLATE = re.compile(r"\.\./(train|valid)/images|data/test\.txt")


def find_declarations(inventory: Inventory, problems: Problems) -> list[Declaration]:
    """Shallowest first. A deep file may be a program's example, so it counts only if its train split is here."""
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
        places = [_resolve(entry, base_folder(item)) for entry in item.places.get("train", [])] if item else []
        if item and places and all(place.exists() and place.is_relative_to(inventory.root) for place in places):
            found.append(item)
        elif item:
            problems.note("YAML files more than a folder deep whose train split is not here, not used", file)
    return found


class Declared:
    """Follows `declarations`, which must agree. What they lead to outside the dataset's folder joins `inventory`.

    Args:
        chosen: whether the user named the YAML file instead of its folder, and so wants it followed wherever it leads.

    Attributes:
        source, assignment: the file that gives the splits, and each image's split. Both are None if no file does.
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
        places = _PlaceFinder(inventory, self.chosen, problems).find_all(declaration)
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


def _resolve(entry: str, base: Path) -> Path:
    """Roboflow puts "../" before paths that start in `base`, and CVAT "data/"."""
    options = [normal(base / _native(entry.removeprefix(prefix))) for prefix in ("", "../", "data/")]
    return next(filter(Path.exists, options), options[0])


def base_folder(declaration: Declaration) -> Path:
    """The folder that the places are relative to: `path` where that is on this machine, and else the file's own."""
    own = declaration.source.parent
    bases = [normal(start / _native(declaration.base)) for start in (own, own.parent, Path.cwd()) if declaration.base]
    first = next((entry for entries in declaration.places.values() for entry in entries), "")
    for base in filter(Path.is_dir, [*bases, own]):
        if _resolve(first, base).exists():
            return base
    return own.parent if not first.startswith("..") and (own.parent / _native(first)).exists() else own


def lie_outside(declaration: Declaration, base: Path) -> bool:
    """Whether `base` has nothing of the dataset but the YAML file, so that there is no need to search it."""
    places = [_resolve(entry, base) for entries in declaration.places.values() for entry in entries]
    return bool(places) and all(place.is_dir() and not place.is_relative_to(base) for place in places)


class _PlaceFinder:
    """Resolves a YAML file's paths, also if the dataset has been moved. `chosen` is as for `Declared`."""

    def __init__(self, inventory: Inventory, chosen: bool, problems: Problems) -> None:
        self._inventory, self._chosen, self._problems = inventory, chosen, problems

    def find_all(self, declaration: Declaration) -> dict[str, list[Path]]:
        base, source = base_folder(declaration), declaration.source
        found: dict[str, list[Path]] = {}
        entry_of: dict[Path, str] = {}
        for split, entries in declaration.places.items():
            for entry in entries:
                if place := self._find(entry, base, source):
                    if _key(other := entry_of.setdefault(place, entry)) != _key(entry) and not (base / entry).exists():
                        raise UserError(
                            f"{source} gives {other} and {entry}, but there is only {place}. Correct the paths."
                        )
                    found.setdefault(split, []).append(place)
                elif split != "test" and not _BOILERPLATE.fullmatch(entry):
                    where = " or ".join(filter(None, (declaration.base, str(base))))
                    raise UserError(
                        f"{source} gives {entry} for {split}, which is not in {where}. Correct or remove it."
                    )
                else:
                    self._problems.note(f"paths in {source.name} that lead nowhere, passed over", f"{split}: {entry}")
        if declaration.places and not found:
            raise UserError(f"None of the folders that {source} gives is in {base}.")
        return found

    def _find(self, entry: str, base: Path, source: Path) -> Path | None:
        root, image_folder = self._inventory.root, self._inventory.image_folder
        place = _resolve(entry, base)
        exists = place.is_file() or (place.is_dir() and (not image_folder or place.is_relative_to(image_folder)))
        if exists and (self._chosen or place.is_relative_to(root)):
            return place
        moved = self._moved(entry, source)
        if not exists:
            return moved
        if moved and not moved.samefile(place):
            raise UserError(
                f"{source} leads to {place}, but this folder has {moved}. To read the first, name the YAML file "
                "itself. To read the second, correct its paths."
            )
        return moved or place

    def _moved(self, entry: str, source: Path) -> Path | None:
        """The one place whose path is the end of `entry`, or ends with it. Valid and validate count as one name."""
        key = _key(entry)
        shared, options = self._places.closest(key)
        matches = [path for path, length in options if shared in (length, len(key))]
        if len(set(matches)) > 1:
            matches = [path for path, length in options if shared == length] or matches
        if len(set(matches)) > 1:
            raise UserError(f"{source}: {entry} could be {matches[0]} or {matches[1]}. Give its whole path.")
        if not matches or (key[-shared - 1 : -shared] and is_split_word(key[-shared - 1])):
            return None
        name = self._inventory.name_of(matches[0])
        from_elsewhere = PureWindowsPath(entry).anchor and parts_of(entry)[-shared:] == parts_of(name)
        if parts_of(entry) != parts_of(name) and not from_elsewhere:
            self._problems.note(f"paths in {source.name} that are not there, replaced", f"{entry} by {name}")
        return matches[0]

    @cached_property
    def _places(self) -> Endings[tuple[Path, int]]:
        """The lists and the folders with images in or below them, each with the length of its path."""
        inventory = self._inventory
        folders = {
            folder for parent in {image.parent for image in inventory.images()} for folder in (parent, *parent.parents)
        }
        places: Endings[tuple[Path, int]] = Endings()
        for name in (*sorted(folders), *inventory.with_suffix(".txt")):
            path = inventory.path(name)
            if top := inventory.image_folder:  # It replaces the "images" folder in the YAML file's paths.
                if name in folders and not path.is_relative_to(top):
                    continue
                name = PurePath("images", path.relative_to(top)) if name in folders else name
                places.add(_key(name)[1:], (path, len(_key(name)) - 1))
            places.add(_key(name), (path, len(_key(name))))
        return places


def _native(entry: str) -> Path:
    path = Path(entry.replace("\\", "/"))
    return path.expanduser() if entry.startswith("~/") else path


def _key(path: PurePath | str) -> Parts:
    return tuple((is_split_word(part) and split_of(part)) or part for part in parts_of(path))
