"""Finds the images that a COCO file or a list names."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import PurePath, PureWindowsPath
from urllib.parse import parse_qs, unquote

from ....errors import UserError
from ....io.files import shared_ending
from ....io.pictures import is_our_picture
from ..splits import split_of
from .endings import Endings, Parts, parts_of
from .inventory import Inventory


class ImageLocator:
    """With `by_stem`, an image may also be listed without its suffix, as in Pascal VOC's lists."""

    def __init__(self, inventory: Inventory, images: Iterable[PurePath], by_stem: bool = False) -> None:
        self._inventory, self._by_stem = inventory, by_stem
        self._all: Endings[PurePath] = Endings()
        self._of_split: dict[str | None, Endings[PurePath]] = defaultdict(Endings)
        self._folders: Endings[None] = Endings()
        for image in images:
            parts = parts_of(image)
            self._folders.add(parts[:-1], None)
            for key in (parts, parts_of(image.with_suffix(""))) if by_stem else (parts,):
                self._all.add(key, image)
                self._of_split[split_of(image.parent)].add(key, image)

    def has(self, name: str) -> bool:
        return bool(self._all.closest(parts_of(name)[-1:])[0])

    def locate(self, names: list[str], source: PurePath, split: str | None) -> list[PurePath | None]:
        """The image for each name that `source` lists for `split`. A missing one gives None, never a namesake."""
        listed = [PureWindowsPath(name if self.has(name) else _path_in_url(name)) for name in names]
        keys = list(map(parts_of, listed))
        has_own_folder = split and any(self._of_split[split].closest(key)[0] for key in keys)
        found = [
            self._find(path, key, source, split if has_own_folder else None)
            for path, key in zip(listed, keys, strict=True)
        ]

        # Flights repeat names such as 0001.jpg. If several listed paths lead to one file, the closest match gets it.
        claims: dict[PurePath, dict[PurePath, int]] = defaultdict(dict)
        for path, (shared, file) in zip(listed, found, strict=True):
            if file is not None:
                claims[file][path] = shared
        owners = {file: self._owner(file, paths, source) for file, paths in claims.items()}
        return [file if file and owners[file] == path else None for path, (_, file) in zip(listed, found, strict=True)]

    def _find(self, listed: PurePath, key: Parts, source: PurePath, split: str | None) -> tuple[int, PurePath | None]:
        """The image, and how many last parts it shares with `listed`."""
        shared, files = (self._of_split[split_of(listed.parent)] if split else self._all).closest(key)
        if split and shared < 2:
            if (in_own_folder := self._of_split[split].closest(key))[0] and split_of(listed.parent) != split:
                return in_own_folder[0], self._choose(in_own_folder[1], listed, source)
            shared, files = in_own_folder if in_own_folder[0] else self._of_split[None].closest(key)
        # A list may take an image from another split's folder. A COCO file may not: its boxes could land on a namesake.
        if not files and self._by_stem and len(key) == 1 and len((anywhere := self._all.closest(key))[1]) == 1:
            shared, files = anywhere
        if not files or self._folders.closest(key[:-1])[0] >= shared:  # The listed folder is here, without the image.
            return 0, None
        return shared, self._choose(files, listed, source)

    def _choose(self, files: Collection[PurePath], listed: PurePath, source: PurePath) -> PurePath:
        if len(files) == 1:
            return next(iter(files))
        if (beside := source.parent / listed.as_posix()) in files:
            return beside
        if len(listed.parts) > 1 and (from_root := PurePath(listed.as_posix())) in files:
            return from_root
        ranks = {file: (shared_ending(file, listed), file.parent == source.parent) for file in files}
        best = top_ranked(ranks)
        best = [file for file in best if not is_our_picture(self._inventory.path(file))] or best
        if len(best) > 1:
            raise UserError(
                f"{self._inventory.path(source)}: {listed.as_posix()} could be {best[0]} or {best[1]}. Name the "
                "images' folder with --images or dataset.images, or list each image with its folder."
            )
        return best[0]

    def _owner(self, file: PurePath, claims: dict[PurePath, int], source: PurePath) -> PurePath:
        owner, *rivals = top_ranked(claims)
        if any(parts_of(rival) != parts_of(owner) for rival in rivals):
            raise UserError(
                f"{self._inventory.path(source)}: {file} could be {owner.as_posix()} or {rivals[0].as_posix()}. "
                "Put each image in the folder that it is listed with."
            )
        return owner


def top_ranked(ranks: dict) -> list:
    highest = max(ranks.values())
    return [item for item, rank in ranks.items() if rank == highest]


def _path_in_url(name: str) -> str:
    """Label Studio lists some images by their URLs, and local ones as /data/local-files/?d=PATH."""
    path, _, query = name.partition("?")
    return parse_qs(query).get("d", [unquote(path)])[0]
