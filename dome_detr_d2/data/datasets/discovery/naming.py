"""Gives names to the classes of label files."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from ....errors import UserError
from ....structures.classes import VISDRONE_CLASSES, Classes, plain_name
from ..records import Problems, Split
from .declaration import Declaration


def name_classes(splits: list[Split], kind: str, declarations: list[Declaration], problems: Problems) -> None:
    """The readers leave a class's number or name in `category_id`. This makes it an index into `classes`."""
    used: Counter[Any] = sum((split.class_counts() for split in splits), Counter())
    if kind == "VisDrone":
        _check_visdrone_names(declarations)
        classes, index_of = VISDRONE_CLASSES, {i: i for i in range(len(VISDRONE_CLASSES))}
    elif kind == "YOLO":
        names = dict(sorted(_yolo_names(declarations, used, problems).items()))
        classes, index_of = Classes(tuple(names.values()), tuple(names)), {k: i for i, k in enumerate(names)}
    else:
        # Names are typed by hand, so "Car" and "car" are one class, with its commonest spelling.
        spelling = dict(sorted({plain_name(name): name for name, _ in reversed(used.most_common())}.items()))
        classes = Classes(tuple(spelling.values()), tuple(range(1, len(spelling) + 1)))
        place = {key: i for i, key in enumerate(spelling)}
        index_of = {name: place[plain_name(name)] for name in used}

    for split in splits:
        split.classes = classes
        for record in split.records:
            for annotation in record["annotations"]:
                key = annotation["category_id"]
                index = annotation["category_id"] = index_of.get(key)
                if index is None:
                    split.problems.note(f"boxes of class {key}, which has no name, left out", record["image_id"])
                elif isinstance(key, str) and key != classes.names[index]:
                    split.problems.note(f"boxes called {key!r}, taken as {classes.names[index]!r}", record["image_id"])
            record["annotations"] = [item for item in record["annotations"] if item["category_id"] is not None]


def _yolo_names(declarations: list[Declaration], used: Collection[int], problems: Problems) -> dict[int, str]:
    """Lists may differ in length, as a labelling tool's does while it grows, but not in the name of a number."""
    first_to_name: dict[int, Declaration] = {}
    for declaration in declarations:
        for i, name in declaration.names.items():
            if plain_name((first := first_to_name.setdefault(i, declaration)).names[i]) != plain_name(name):
                raise UserError(
                    f"{first.source} and {declaration.source} name the classes differently: {i} is "
                    f"{first.names[i]!r} or {name!r}. Keep one, or name a YAML file instead of the folder."
                )
    # A YAML file gives the complete set of classes, whereas a list of names may be partial.
    complete = next((item for item in declarations if item.count or (item.names and item.places)), None)
    numbers = (complete.names or range(complete.count or 0)) if complete else first_to_name or used
    names = {i: first_to_name[i].names[i] if i in first_to_name else str(i) for i in numbers}
    if unnamed := sorted(i for i in used if i in names and i not in first_to_name):
        problems.note(
            "classes that no data.yaml or classes.txt names, called by their numbers", unnamed[0], len(unnamed)
        )
    if used and 0 not in used and max(used) == len(names) and max(used) not in names:
        raise UserError(
            f"{(complete or first_to_name[min(first_to_name)]).source} names the classes 0 to {len(names) - 1}, but "
            "the labels seem to count from 1. If they do, put an unused name first."
        )
    if 0 in used and 0 not in names and not complete:
        raise UserError(
            f"{first_to_name[min(first_to_name)].source} numbers the classes from {min(names)}, but the labels have a "
            "class 0. Number the names as the labels do."
        )
    return names


def _check_visdrone_names(declarations: list[Declaration]) -> None:
    """VisDrone's rows always mean its classes. A list may spell some otherwise, or add the unscored ones."""
    known = set(map(plain_name, VISDRONE_CLASSES.names))
    for declaration in declarations:
        names = list(declaration.names.values())
        if 2 * sum(plain_name(name) in known for name in names) < len(names):
            raise UserError(
                f"{declaration.source} names classes such as {names[0]!r}, but the labels are in VisDrone's format, "
                "which has its own. Convert them to YOLO's or COCO's format, or remove the names."
            )
