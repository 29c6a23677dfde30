"""Chooses between the sets of labels in one folder. Which is current cannot be guessed, so they must agree."""

from collections.abc import Collection, Sequence
from pathlib import Path, PurePath
from typing import Protocol

import numpy as np

from ....errors import UserError
from ....structures.classes import plain_name
from ..records import Problems, Split, box_array, objects_of
from ..splits import split_of

_PIXELS_APART = 1.5  # Converters round, and some count from 1.


class Reader(Protocol):
    """One set of labels. As text, it describes itself."""

    format: str
    labels: list[PurePath]  # Its files.
    is_declared: bool  # Whether a COCO or YAML file says what the dataset holds.
    problems: Problems  # Those of no one split. Reading `splits` finds them.

    @property
    def images(self) -> Collection[PurePath]: ...

    @property
    def splits(self) -> dict[str, Split]: ...


def choose(readers: Sequence[Reader], root: Path) -> Reader:
    """The first of `readers`, but for leftovers: a few files that nothing declares, of images that others label too."""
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
        same_boxes = boxes.shape == their_boxes.shape and np.abs(boxes - their_boxes).max() <= _PIXELS_APART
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
