"""Which split each image is in. A YAML file decides, then lists such as `train.txt`, and only then folder names."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path, PurePath

from ....errors import UserError
from ....io.files import read_text
from ..records import Problems
from ..splits import SPLITS, is_split_word, split_name, split_of
from .inventory import Inventory
from .locating import ImageLocator

_SUFFIX = re.compile(r"\.[a-z]{3,4}$", re.IGNORECASE)
_FOLD = re.compile(r"fold(?![a-z])|(split|cv)[-_ ]?\d|val[a-z]*[-_ ]?\d\d?$", re.IGNORECASE)


@dataclass
class Assignment:
    split_by_image: dict[PurePath, str] = field(default_factory=dict)  # One of train, val and test.
    names: dict[str, str] = field(default_factory=dict)  # How each split is spelled on the disk.


Members = dict[str, dict[PurePath, set[PurePath]]]  # For each split, the images of each of its folders and lists.


def listed_members(
    inventory: Inventory, texts: Iterable[PurePath], images: list[PurePath], problems: Problems
) -> Members:
    """The splits of the lists among `texts` that are named after one."""
    files = [file for file in texts if split_of(file.name) or file.stem.lower() == "trainval"]
    # VOC has lists for its other tasks too, and one for each class.
    files = [file for file in files if file.parent.name == "Main" and "_" not in file.stem] or files
    if any(split_of(file.name) == "train" for file in files):
        files = [file for file in files if split_of(file.name)]

    lists, members = ImageLists(inventory, images if files else [], problems), defaultdict[str, dict](dict)
    for file in files:
        split, entries = split_of(file.name) or "train", read_list(inventory.path(file))
        if any(map(lists.has, entries)):
            members[split][file] = lists.locate(file, entries, split)
        elif entries:
            problems.note("files named after a split that list none of the images, not used", file)

    for split, own in members.items():
        for part in [file for file in own if any(own[file] < images for images in own.values())]:
            problems.note("lists that are part of a longer one, not used", part)
            del own[part]
        others = set[PurePath]().union(
            *(images for other, images in images_by_split(members).items() if other != split)
        )
        distinct = {frozenset(images): file for file, images in own.items()}
        overlap = sum(map(len, distinct)) + len(others) > len(others.union(*distinct))
        _check_parts(split, list(distinct.values()), overlap, inventory.root, problems)
    return members


def members_by_name(label_of: dict[PurePath, PurePath], images: Iterable[PurePath]) -> Members:
    """By the name of an image's folder or, if that says nothing, of its label file's."""
    members: Members = defaultdict(lambda: defaultdict(set))
    for image in images:
        folder = image.parent if split_of(image.parent) or image not in label_of else label_of[image].parent
        if split := split_of(folder):
            members[split][_named_folder(folder)].add(image)
    return members


def check_named_folders(members: Members, labelled: Collection[PurePath], root: Path, problems: Problems) -> None:
    """Refuses folders whose names leave open what they are for."""
    folders = {
        split: [folder for folder, images in own.items() if any(image in labelled for image in images)]
        for split, own in members.items()
    }
    are_folds = sum(bool(_FOLD.search(str(folder))) for folder in folders.get("val", [])) > 1
    for split in SPLITS:
        _check_parts(split, folders.get(split, []), are_folds, root, problems)


def _check_parts(split: str, parts: list[PurePath], are_folds: bool, root: Path, problems: Problems) -> None:
    """Accepts train_day with train_night as one split. Refuses train with train_old, and cross-validation folds."""
    by_parent = defaultdict(list)
    for part in parts:
        by_parent[part.parent].append(part)
    siblings = [group for group in by_parent.values() if len(group) > 1]
    rivals = [group for group in siblings if len({is_split_word(part.stem) for part in group}) > 1]
    for group in [parts] if are_folds and len(parts) > 1 else rivals:
        named = ", ".join(map(str, group[:5]))
        raise UserError(
            f"{root}: each of {named} could be the {split} split. Say which is meant in a YAML file, with a line such "
            f"as `{split}: {group[0]}` or `{split}: [{group[0]}, {group[1]}]` for each split."
        )
    for group in siblings:
        problems.note(f"folders or lists taken together as {split}", " and ".join(map(str, group[:2])), len(group))


def images_by_split(members: Members) -> dict[str, set[PurePath]]:
    return {split: set[PurePath]().union(*own.values()) for split, own in members.items()}


def assign(members: Members, problems: Problems) -> Assignment:
    """Puts each image in one split. An image in several leaves train, unless train would then be empty."""
    images = images_by_split(members)
    order = [split for split in ("val", "test", "train") if split in images]
    if "train" in images and images["train"] <= images.get("val", set()) | images.get("test", set()):
        order.insert(0, order.pop())
    for first, second in combinations(order, 2):
        if shared := images[first] & images[second]:
            problems.note(f"images given for both {first} and {second}, kept in {first}", min(shared), len(shared))
            images[second] -= shared
    assignment = Assignment()
    for split in filter(images.get, order):
        place = next(place for place, own in members[split].items() if own)
        word = split_name(PurePath(place.name) if place.suffix.lower() == ".txt" else place)
        assignment.names[split] = word if word and split_of(word) == split else split
        assignment.split_by_image |= dict.fromkeys(images[split], split)
    return assignment


def _named_folder(folder: PurePath) -> PurePath:
    """`folder`, or the one above it, whose name gives its split."""
    named = [above for above in (folder, *folder.parents) if split_of(above.name) == split_of(folder)]
    return next((above for above in named if is_split_word(above.name)), named[0])


def read_list(path: Path) -> list[str]:
    lines = (line.strip().rstrip(",; \t").strip("\"'") for line in read_text(path).splitlines())
    return [line for line in lines if line and not line.startswith("# ")]


class ImageLists:
    """Finds the images of lists, whose lines are paths, file names or stems."""

    def __init__(self, inventory: Inventory, images: list[PurePath], problems: Problems) -> None:
        self._problems = problems
        self._locator = ImageLocator(inventory, images, by_stem=True)

    def has(self, entry: str) -> bool:
        return self._locator.has(self._spelled(entry))

    def _spelled(self, entry: str) -> str:
        """A list may name the label file, or the image as it was before it was converted."""
        return entry if self._locator.has(entry) else _SUFFIX.sub("", entry)

    def locate(self, file: PurePath, entries: list[str], split: str) -> set[PurePath]:
        found = self._locator.locate(list(map(self._spelled, entries)), file, split)
        for entry in (entry for entry, image in zip(entries, found, strict=True) if image is None):
            self._problems.note("listed images that are not in the folder, left out", f"{entry} in {file}")
        return set(filter(None, found))
