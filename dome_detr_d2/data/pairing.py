"""Finds the image of each label file, which has its stem, and the split of each image."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePath, PureWindowsPath

from ..errors import UserError
from ..files import comparable, read_text
from .pictures import is_our_picture
from .splits import split_name, split_of

_FOR_IMAGES = re.compile(r"image|img|photo|pic|frame", re.IGNORECASE)


def pair_labels(labels: list[PurePath], images: list[PurePath], root: Path) -> dict[PurePath, PurePath]:
    """The label file of each image that has one.

    Flights repeat names such as 0001.jpg, so folders are paired first, and another folder's image never stands in.
    """
    by_stem = defaultdict(list)
    for image in images:
        by_stem[comparable(image.stem)].append(image)
    by_folder: dict[PurePath, dict[PurePath, list[PurePath]]] = defaultdict(dict)
    for label in labels:
        stem = comparable(label.stem)
        by_folder[label.parent][label] = by_stem.get(stem) or [
            image for image in by_stem.get(comparable(PurePath(stem).stem), []) if comparable(image.name) == stem
        ]  # The second is for a.jpg.txt.

    likeness = {
        (folder, other): _likeness(folder, other)
        for folder, candidates in by_folder.items()
        for other in {image.parent for images in candidates.values() for image in images}
        if split_of(folder) == split_of(other) or None in (split_of(folder), split_of(other))
    }
    best: dict[tuple[int, PurePath], int] = defaultdict(int)
    for pair, (shared, _) in likeness.items():
        for end in enumerate(pair):
            best[end] = max(best[end], shared)
    partners = {pair for pair, (shared, _) in likeness.items() if all(shared == best[end] for end in enumerate(pair))}

    label_of: dict[PurePath, PurePath] = {}
    for folder, candidates in by_folder.items():
        for label, options in candidates.items():
            ranks = {image: likeness[folder, image.parent] for image in options if (folder, image.parent) in partners}
            if ranks and label_of.setdefault(image := _only_best(ranks, label, root), label) != label:
                raise UserError(f"{root}: both {label_of[image]} and {label} could label {image}. Keep one.")
    return label_of


def _likeness(labels: PurePath, images: PurePath) -> tuple[int, tuple[int, bool]]:
    """How many folder names the two have in common, then what tells photos from their masks and previews."""
    own, other = ({split_of(part) or part.casefold() for part in path.parts} for path in (labels, images))
    return len(own & other), (-len(other - own), any(map(_FOR_IMAGES.search, other - own)))


def _only_best(ranks: dict[PurePath, tuple], label: PurePath, root: Path) -> PurePath:
    if len(ranks) > 1:
        ranks = {image: (not is_our_picture(root / image), rank) for image, rank in ranks.items()}
    highest = max(ranks.values())
    best = [image for image, rank in ranks.items() if rank == highest]
    if len(best) > 1:
        raise UserError(f"{root / label} could belong to {best[0]} or {best[1]}. Remove or rename one.")
    return best[0]


class SplitFinder:
    """Folder names decide. Where they say nothing, the YAML file's folders do, or lists such as `train.txt`.

    Args:
        places: the folders that a YAML file gives for each split.
        text_files: those that are not labels.
    """

    def __init__(self, root: Path, places: dict[str, list[str]], text_files: Iterable[PurePath]) -> None:
        self._places = [(split, _parts(place)) for split, paths in places.items() for place in paths]
        self._listed = defaultdict(list)
        # VOC has lists for its other tasks too, and one for each class.
        lists = [file for file in text_files if split_of(file.name) or file.stem.lower() == "trainval"]
        lists = [file for file in lists if file.parent.name == "Main" and "_" not in file.stem] or lists
        if any(split_of(file.name) == "train" for file in lists):
            lists = [file for file in lists if split_of(file.name)]
        # Of an image in several lists, val comes before train, so that it is not evaluated after being trained on.
        for file in sorted(lists, key=lambda file: split_of(file.name) != "val"):
            for line in filter(None, map(str.strip, read_text(root / file).splitlines())):
                parts = _parts(line.strip('"'))
                self._listed[parts[-1] if parts else ""].append((split_name(PurePath(file.name)) or "train", parts))

    def __call__(self, image: PurePath, label: PurePath | None) -> str | None:
        if name := split_name(image.parent) or (label and split_name(label.parent)):
            return name
        own = _parts(str(image))
        for split, place in self._places:
            if place and any(own[:end][-len(place) :] == place[-end:] for end in range(1, len(own))):
                return split
        entries = self._listed.get(own[-1]) or self._listed.get(comparable(image.stem), [])
        return max(entries, key=lambda entry: len({*entry[1]} & {*own}), default=[None])[0]


def _parts(path: str) -> tuple[str, ...]:
    return tuple(comparable(part) for part in PureWindowsPath(path).parts if part != "..")
