"""Tells from images' names which come from one video, flight or scene."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from ....io.files import comparable

# What cameras, tools and people call any image or its folder.
_GENERIC = re.compile(
    r"(jpeg|png)?(image|img|frame|photo|pic|picture|tile|patch|chip|crop|sample|scene|file)s?|dji|dsc[fn]?|dcim|data"
    r"|all|train(ing)?|val(id|idate|idation)?|test(ing)?|positive|negative|background|empty|"
)
_SAYS_SEQUENCE = re.compile(r"(?<![a-z])(flight|mission|vid|video|clip|seq|sequence|mp4|mov|avi)(?![a-z])")
_RANDOM_ID = re.compile(r"\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\b|\b(?=\d*[a-f])(?=[a-f]*\d)[\da-f]{8,}\b")
_ROBOFLOW_COPY = re.compile(r"_[a-z]+\.rf\.\w+$")
_PLACE = re.compile(r"([xyrcd]|row|col)?\d*")  # As in scene_x512_y0, or in VisDrone's 0000006_00159_d_0000001.
_JOINED = re.compile(r"\b([a-z]+\d+)([a-z]+\d+)\b")  # As in vid3frame12.
_FRAME_FIRST = re.compile(rf"\b(frame\W?\d+)\W(.*{_SAYS_SEQUENCE.pattern}.*)")  # As in frame_12_flight3.
_PADDED_NUMBER = re.compile(r"0\d{3,}")
_LARGEST_SCENE, _LARGEST_SEQUENCE = 0.25, 0.5  # Shares of the dataset.


def find_sequences(names: Sequence[str], class_names: Iterable[str]) -> list[str]:
    """For each image's path within its dataset, a name for its sequence, or "" if it shows none.

    A prefix that most of a dataset shares, as in ship_0001, is no sequence unless it has a word such as "video".
    """
    classes = {word for name in class_names for word in _words(name)}
    options = [_options(PurePosixPath(name), classes) for name in names]
    counts = [Counter(column) for column in zip(*options, strict=True)]

    def choose(scene: str, sequence: str, original: str) -> str:
        if scene and counts[0][scene] <= _LARGEST_SCENE * len(names):
            return scene
        if sequence and (counts[1][sequence] <= _LARGEST_SEQUENCE * len(names) or _SAYS_SEQUENCE.search(sequence)):
            return sequence
        return original if counts[2][original] > 1 else ""

    return [choose(*own) for own in options]


def natural_order(names: Sequence[str]) -> list[int]:
    """The names' indices, in an order in which frame 9 comes before frame 10."""
    return sorted(range(len(names)), key=lambda i: re.sub(r"\d+", lambda digits: digits[0].zfill(20), names[i]))


def _options(path: PurePosixPath, classes: set[str]) -> tuple[str, str, str]:
    """The name without a tile's place, without a frame's number, and without the mark of an augmented copy."""
    original = _ROBOFLOW_COPY.sub("", path.stem)
    folder, words = _words(str(path.parent)), _words(original)
    last = max((i for i, word in enumerate(words) if re.search(r"\d", word)), default=0)
    sequence = [*words[:last], *re.findall(r"^([^\W\d]+)\d+$", words[last] if words else "")]
    scene = words[: last + 1]
    while scene and _PLACE.fullmatch(scene[-1]) and not (len(scene) == 1 and _PADDED_NUMBER.fullmatch(scene[0])):
        scene.pop()

    def distinctive(some: list[str]) -> str:
        return " ".join(word for word in some if word not in classes and not _GENERIC.fullmatch(word))

    has_place = len(scene) < last and distinctive(scene)
    return distinctive(folder + scene) if has_place else "", distinctive(folder + sequence), str(path.parent / original)


def _words(text: str) -> list[str]:
    """Splits a name into words, drops random ids, and puts a frame's number after its video's name."""
    plain = _JOINED.sub(r"\1 \2", _RANDOM_ID.sub("", comparable(text).replace("_", " ")))
    return re.findall(r"[^\W_]+", _FRAME_FIRST.sub(r"\2 \1", plain))
