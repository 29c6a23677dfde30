"""Finds on the disk the folders and lists that a YAML file gives for each split."""

import re
from functools import cached_property
from pathlib import Path, PurePath, PureWindowsPath

from ....errors import UserError
from ..records import Problems
from ..splits import is_split_word, split_of
from .declaration import Declaration
from .endings import Endings, Parts, parts_of
from .inventory import Inventory, normal

# Roboflow and CVAT write these whether or not they exported the split.
_BOILERPLATE = re.compile(r"\.\./(train|valid)/images|data/test\.txt")


def place_of(entry: str, base: Path) -> Path:
    """Roboflow puts "../" before paths that start in `base`, and CVAT "data/"."""
    options = [normal(base / _native(entry.removeprefix(prefix))) for prefix in ("", "../", "data/")]
    return next(filter(Path.exists, options), options[0])


def base_folder(declaration: Declaration) -> Path:
    """The folder that the places are relative to: `path` where that is on this machine, and else the file's own."""
    own = declaration.source.parent
    bases = [normal(start / _native(declaration.base)) for start in (own, own.parent, Path.cwd()) if declaration.base]
    first = next((entry for entries in declaration.places.values() for entry in entries), "")
    for base in filter(Path.is_dir, [*bases, own]):
        if place_of(first, base).exists():
            return base
    return own.parent if not first.startswith("..") and (own.parent / _native(first)).exists() else own


def lie_outside(declaration: Declaration, base: Path) -> bool:
    """Whether `base` has nothing of the dataset but the YAML file, so that there is no need to search it."""
    places = [place_of(entry, base) for entries in declaration.places.values() for entry in entries]
    return bool(places) and all(place.is_dir() and not place.is_relative_to(base) for place in places)


class PlaceFinder:
    """Looks where a path leads, and then for a place in the dataset's folder that it may have been moved to.

    Args:
        chosen: whether the user named the YAML file itself, and so wants it followed wherever it leads.
    """

    def __init__(self, inventory: Inventory, chosen: bool, problems: Problems) -> None:
        self._inventory, self._chosen, self._problems = inventory, chosen, problems

    def find_all(self, declaration: Declaration) -> dict[str, list[Path]]:
        base, source = base_folder(declaration), declaration.source
        found: dict[str, list[Path]] = {}
        entry_of: dict[Path, str] = {}
        for split, entries in declaration.places.items():
            for entry in entries:
                if place := self._find(entry, base, source):
                    if _key(other := entry_of.setdefault(place, entry)) == _key(entry) or (base / entry).exists():
                        found.setdefault(split, []).append(place)
                        continue
                    raise UserError(
                        f"{source} gives {other} and {entry}, but there is only {place}. Correct the paths."
                    )
                if split != "test" and not _BOILERPLATE.fullmatch(entry):
                    where = " or ".join(filter(None, (declaration.base, str(base))))
                    raise UserError(
                        f"{source} gives {entry} for {split}, which is not in {where}. Correct or remove it."
                    )
                self._problems.note(f"paths in {source.name} that lead nowhere, passed over", f"{split}: {entry}")
        if declaration.places and not found:
            raise UserError(f"None of the folders that {source} gives is in {base}.")
        return found

    def _find(self, entry: str, base: Path, source: Path) -> Path | None:
        root, image_folder = self._inventory.root, self._inventory.image_folder
        place = place_of(entry, base)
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
            if top := inventory.image_folder:  # It stands for the "images" of the entries.
                if name in folders and not path.is_relative_to(top):
                    continue
                name = PurePath("images", path.relative_to(top)) if name in folders else name
                places.add(_key(name)[1:], (path, len(_key(name)) - 1))
            places.add(_key(name), (path, len(_key(name))))
        return places


def _native(entry: str) -> Path:
    return Path(entry.replace("\\", "/")).expanduser() if entry.startswith("~/") else Path(entry.replace("\\", "/"))


def _key(path: PurePath | str) -> Parts:
    return tuple((is_split_word(part) and split_of(part)) or part for part in parts_of(path))
