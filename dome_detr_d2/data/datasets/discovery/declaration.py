"""Parses the files that describe a dataset: YOLO's YAML file, Darknet's .data file, or a list of class names."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ....errors import UserError
from ....io.files import read_text
from ....structures.classes import typed_name
from ..formats.text import numbers
from ..splits import is_split_word, split_of
from .inventory import Inventory

SUFFIXES = (".yaml", ".yml", ".data")
MOST_CLASSES = 100_000

_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_ANY_KEY = re.compile(r"names|\bnc\b|train", re.IGNORECASE)
_OF_IMAGES = re.compile(r"\.txt$|(^|[/\\])images($|[/\\])")
_NUMBERED = re.compile(r"(\d+)\s*[\s:,;=]\s*(\S.*)")


@dataclass
class Declaration:
    source: Path
    names: dict[int, str] = field(default_factory=dict)
    count: int | None = None  # Of the classes.
    places: dict[str, list[str]] = field(default_factory=dict)  # The folders and lists of train, val and test.
    base: str = ""  # What the places are relative to.
    keypoint_values: int = 0


class _TextLoader(yaml.BaseLoader):
    """Gives only text, so that a class called "no" keeps its name, and refuses a key that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            keys = [key.value for key, _ in node.value]
            raise ValueError(f"the key {next(key for key in mapping if keys.count(key) > 1)} is given twice")
        return mapping


def read_declaration(path: Path) -> Declaration | None:
    """None for a file about something else, such as a model or a run's settings."""
    try:
        if not _ANY_KEY.search(path.read_text(encoding="latin-1").replace("\0", "")):
            return None
        return _parse(_darknet_settings(path) if path.suffix.lower() == ".data" else _yaml_settings(path), path)
    except UserError:
        raise
    except (yaml.YAMLError, OSError, ValueError, TypeError, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {' '.join(str(error).split())}.") from error


def _yaml_settings(path: Path) -> dict[str, Any]:
    contents = yaml.load(read_text(path), _TextLoader)
    return {key.lower(): value for key, value in contents.items()} if isinstance(contents, dict) else {}


def _darknet_settings(path: Path) -> dict[str, Any]:
    """Its `names` is a path on the machine that trained, so the list of names is found by its suffix instead."""
    pairs = (line.partition("=") for line in read_text(path).splitlines())
    settings = {key.strip().lower(): value.strip() for key, _, value in pairs}
    return settings | {"nc": settings.get("classes"), "names": None}


def _parse(settings: dict[str, Any], path: Path) -> Declaration | None:
    settings = {key: value for key, value in settings.items() if value not in (None, "", "~", "null", "None", [])}
    places: dict[str, list[str]] = {}
    for key, value in settings.items():
        if is_split_word(key) and (split := split_of(key)):
            places.setdefault(split, []).extend(value if isinstance(value, list) else [value])
    paths = [entry for entry in places.get("train", []) if isinstance(entry, str)]
    lists_images = any(_OF_IMAGES.search(entry) or (path.parent / entry).is_dir() for entry in paths)
    if not ("names" in settings or ("nc" in settings and places) or lists_images):
        return None

    listed, base = settings.get("names", []), settings.get("path", "")
    if isinstance(listed, str) and (path.parent / listed).is_file():
        listed = read_name_list(path.parent / listed).names
    if not isinstance(listed, dict | list):
        raise ValueError("names must be a list, such as [car, bus]")
    names = {int(i): name for i, name in (listed.items() if isinstance(listed, dict) else enumerate(listed))}
    if not all(isinstance(value, str) for values in (names.values(), [base], *places.values()) for value in values):
        raise ValueError("names and paths must be text")
    count = _whole_number(settings["nc"], "nc") if "nc" in settings else None
    if names and count not in (None, len(names)):
        raise ValueError(f"nc is {count}, but names has {len(names)}")
    shape = [_whole_number(side, "kpt_shape") for side in settings.get("kpt_shape", ["0"])]
    names = {i: typed_name(name) or str(i) for i, name in names.items()}
    return Declaration(path, names, count, places, base, math.prod(shape))


def _whole_number(value: object, key: str) -> int:
    if not (found := numbers([str(value)])) or found[0] not in range(MOST_CLASSES + 1):
        raise ValueError(f"{key} must be a whole number up to {MOST_CLASSES}, not {value}")
    return int(found[0])


def find_name_lists(inventory: Inventory) -> list[Declaration]:
    files = [file for file in inventory.files if file.name.lower() in _NAME_LISTS or file.suffix.lower() == ".names"]
    lists = [read_name_list(inventory.path(file)) for file in sorted(files, key=lambda file: len(file.parts))]
    return [declaration for declaration in lists if declaration.names]


def read_name_list(path: Path) -> Declaration:
    """One name a line, or on every line a number and a name, or one line with commas between the names."""
    lines = [line for line in map(typed_name, read_text(path).splitlines()) if line and not line.startswith("# ")]
    numbered = {int(found[1]): found[2] for line in lines if (found := _NUMBERED.fullmatch(line))}
    are_names = len(set(numbered.values())) == len(numbered)  # In "1 euro" and "2 euro", the numbers are part of them.
    if are_names and sorted(numbered) in (list(range(len(lines))), list(range(1, len(lines) + 1))):
        return Declaration(path, numbered)
    if len(lines) == 1:
        lines = [name.strip(" \"'") for name in lines[0].strip("[],").split(",")]
    return Declaration(path, dict(enumerate(lines)))
