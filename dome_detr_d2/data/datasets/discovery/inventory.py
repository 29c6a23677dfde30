"""The files that a dataset is read from."""

import os
from functools import partial
from pathlib import Path, PurePath

from ....io.files import list_files
from ....io.images import IMAGE_SUFFIXES, UNREAD_IMAGE_SUFFIXES
from ..records import Problems


def normal(path: Path) -> Path:
    """Absolute and without "..". Symlinks are not resolved, since their names may give the split."""
    return Path(os.path.normpath(path.expanduser().absolute()))


class Inventory:
    """Files are named by their paths relative to `root`, so that no folder above the dataset can name a split.

    Args:
        image_folder: if given, only the images in it count. It may lie outside `root`.
        problems: collects the folders and links that cannot be listed.
    """

    def __init__(self, root: Path, image_folder: Path | None, problems: Problems) -> None:
        self.root, self.image_folder = root, image_folder
        self._report = partial(problems.note, "folders or links that cannot be followed, left out")
        self.files: dict[PurePath, None] = {}  # An ordered set.
        if image_folder:
            self.add(image_folder, IMAGE_SUFFIXES + UNREAD_IMAGE_SUFFIXES)

    def add(self, path: Path, suffixes: tuple[str, ...] | None = None) -> None:
        """A file, or everything in a folder."""
        if path.is_file():
            self.files[self.name_of(path)] = None
        elif path.is_dir():
            files = [
                file for file in list_files(path, self._report) if suffixes is None or file.suffix.lower() in suffixes
            ]
            names = {folder: self.name_of(path / folder) for folder in {file.parent for file in files}}
            self.files |= dict.fromkeys(names[file.parent] / file.name for file in files)

    def name_of(self, path: Path) -> PurePath:
        return PurePath(os.path.relpath(path, self.root))

    def path(self, name: PurePath) -> Path:
        return normal(self.root / name) if name.parts[:1] == ("..",) else self.root / name

    def with_suffix(self, *suffixes: str) -> list[PurePath]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def images(self, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[PurePath]:
        files = self.with_suffix(*suffixes)
        if self.image_folder is None:
            return files
        inside = {folder for folder in {f.parent for f in files} if self.path(folder).is_relative_to(self.image_folder)}
        return [file for file in files if file.parent in inside]
