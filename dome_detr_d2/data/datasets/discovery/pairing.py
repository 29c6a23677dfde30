"""Finds the label file of each image, which has its stem.

Flights repeat names such as 0001.jpg, so folders are paired first, and files only within paired folders.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import PurePath
from typing import TypeVar

from ....errors import UserError
from ....io.files import comparable
from ....io.pictures import is_our_picture
from ..splits import is_split_word, split_of
from .inventory import Inventory
from .locating import top_ranked

_FOR_IMAGES = re.compile(r"image|img|photo|pic|frame", re.IGNORECASE)

AnyPath = TypeVar("AnyPath", bound=PurePath)
Folders = dict[PurePath, dict[str, list[PurePath]]]  # The files of each folder, by the stem of their label file.


def yolo_label_folder(folder: AnyPath) -> AnyPath:
    """Where YOLO looks for the labels of a folder of images: the last "images" in its path becomes "labels"."""
    parts = list(folder.parts)
    if "images" in parts:
        parts[-1 - parts[::-1].index("images")] = "labels"
    return type(folder)(*parts)


def label_stems(image: PurePath) -> tuple[str, str]:
    """For a.txt and for a.jpg.txt."""
    return comparable(image.stem), comparable(image.name)


def pair_labels(
    labels: list[PurePath], images: list[PurePath], inventory: Inventory, declared: Container[PurePath] | None = None
) -> dict[PurePath, PurePath]:
    """The label file of each image that has one.

    Args:
        declared: the images that a YAML file declares. Only they get labels, by YOLO's convention where it is kept.
    """
    label_folders = _by_folder((label, comparable(label.stem)) for label in labels)
    image_folders = _by_folder((image, stem) for image in images for stem in label_stems(image))
    groups: list[tuple[list[PurePath], list[PurePath]]] = []
    if declared is not None:
        for folder in list(image_folders):
            if (usual := yolo_label_folder(folder)) in label_folders:
                groups.append(([usual], [folder]))
    groups += _pair_folders(_without(label_folders, groups, 0), _without(image_folders, groups, 1))

    label_of: dict[PurePath, PurePath] = {}
    for own, others in groups:
        by_stem: dict[str, list[PurePath]] = defaultdict(list)
        for stem, files in chain.from_iterable(image_folders[folder].items() for folder in others):
            by_stem[stem] += [image for image in files if declared is None or image in declared]
        for stem, files in chain.from_iterable(label_folders[folder].items() for folder in own):
            for label in files:
                options = [image for image in by_stem[stem] if _may_pair(label.parent, image.parent)]
                if options and label_of.setdefault(image := _best_match(options, label, inventory), label) != label:
                    raise UserError(
                        f"{inventory.root}: both {label_of[image]} and {label} could label {image}. Keep one, or name "
                        "the labels' own folder, with the images' folder as --images or dataset.images."
                    )
    return label_of


def _by_folder(files: Iterable[tuple[PurePath, str]]) -> Folders:
    folders: Folders = defaultdict(dict)
    for file, stem in files:
        folders[file.parent].setdefault(stem, []).append(file)
    return dict(folders)


def _without(folders: Folders, groups: list[tuple[list[PurePath], list[PurePath]]], side: int) -> Folders:
    paired = {folder for group in groups for folder in group[side]}
    return {folder: files for folder, files in folders.items() if folder not in paired}


def _pair_folders(labels: Folders, images: Folders) -> Iterator[tuple[list[PurePath], list[PurePath]]]:
    """Groups of label folders and image folders that belong together.

    A name in the paths of both sides, such as train or flight_7, says where a folder belongs. One on a single side,
    such as labels or JPEGImages, only says what it holds. The folders that a round leaves over are compared anew.
    """
    while True:
        stems = {*chain(*labels.values())} & {*chain(*images.values())}
        sides = [[f for f, files in side.items() if not stems.isdisjoint(files)] for side in (labels, images)]
        places = set.intersection(*({name for folder in side for name in _names(folder)} for side in sides))
        by_place: dict[frozenset[str], tuple[list[PurePath], list[PurePath]]] = defaultdict(lambda: ([], []))
        for i, side in enumerate(sides):
            for folder in side:
                by_place[frozenset(_names(folder)) & places][i].append(folder)
        if not (groups := [group for group in by_place.values() if all(group)]):
            return
        yield from groups
        labels, images = _without(labels, groups, 0), _without(images, groups, 1)


@lru_cache(maxsize=1024)
def _names(folder: PurePath) -> tuple[str, ...]:
    """Its parts, with train for both train_images and train_labels, but train2 for train2."""
    return tuple(
        name
        for part in folder.parts
        if part != ".."
        for name in ((split_of(part) or part.casefold(),) if is_split_word(part) else (part.casefold(), split_of(part)))
        if name
    )


def _may_pair(labels: PurePath, images: PurePath) -> bool:
    return split_of(labels) == split_of(images) or None in (split_of(labels), split_of(images))


def _best_match(images: list[PurePath], label: PurePath, inventory: Inventory) -> PurePath:
    if len(images) == 1:
        return images[0]
    ranks = {image: (not is_our_picture(inventory.path(image)), *_match_rank(label, image)) for image in images}
    best = top_ranked(ranks)
    if len(best) > 1:
        raise UserError(
            f"{inventory.path(label)} could belong to {best[0]} or {best[1]}. Remove or rename one, or name the "
            "images' folder with --images or dataset.images."
        )
    return best[0]


def _match_rank(label: PurePath, image: PurePath) -> tuple[bool, int, bool, bool]:
    """Ranks images with the label's stem: a photo above its mask or preview, and for 1/2/a.txt, 1/2/ above 2/1/."""
    own, other = _names(label.parent), _names(image.parent)
    extra = {part.casefold() for part in image.parent.parts if not is_split_word(part)}.difference(own)
    in_order = [name for name in own if name in other] == [name for name in other if name in own]
    return comparable(label.stem) == comparable(image.stem), -len(extra), any(map(_FOR_IMAGES.search, extra)), in_order
