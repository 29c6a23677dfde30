"""Finds the splits of a user's dataset folder, and their images."""

import os
import re
from collections import defaultdict
from pathlib import Path, PurePath, PureWindowsPath

from ..errors import UserError
from ..files import read_json, shared_ending
from .coco import Record, Split, is_coco, parse_coco
from .images import read_size

_SPLIT_WORDS = {"train": "train|training", "val": "val|valid|validate|validation", "test": "test|testing"}
# COCO's own folder has files for other tasks, and a run's output folder may lie inside the dataset.
_NOT_BOXES = re.compile(r"^(person_keypoints_|captions_|image_info_|metrics\.json$)")

LAYOUT = """\
    DIR/annotations/train.json   with images in DIR/train/ or DIR/images/
    DIR/annotations/val.json     with images in DIR/val/ or DIR/images/   (optional)
  or DIR/train/_annotations.coco.json beside its images, and the same in DIR/valid/"""


def read_folder(root: Path) -> dict[str, Split]:
    """The splits "train", "val" and "test" that `root` has, or "all" if it has one annotation file."""
    if not root.is_dir():
        raise UserError(f"dataset.path: there is no folder {root}.")
    files = _list_files(root)
    found = {}
    for file in files:
        if file.suffix.lower() == ".json" and len(file.parts) <= 3 and not _NOT_BOXES.match(file.name):
            contents = read_json(root / file)
            if is_coco(contents):
                found[file] = parse_coco(contents, root / file)
    if not found:
        raise UserError(f"dataset.path: {root} has no COCO annotation file. Expected:\n{LAYOUT}")

    by_name = defaultdict(list)
    for file in files:
        by_name[file.name.casefold()].append(file)
    splits = {}
    for name, file in _assign_splits(list(found), root).items():
        _attach_images(found[file], file, root, by_name)
        splits[name] = found[file]
    return splits


def _list_files(root: Path) -> list[PurePath]:
    """Relative to `root`, through links, without hidden ones."""
    files: list[PurePath] = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        relative = PurePath(folder).relative_to(root)
        files += [relative / name for name in sorted(names) if not name.startswith(".")]
    return files


def _split_of(path: PurePath) -> str | None:
    """The split that the innermost part of `path` to name one names."""
    for part in reversed(path.parts):
        for split, words in _SPLIT_WORDS.items():
            if re.search(rf"(?<![a-z])({words})(?![a-z])", part.lower()):
                return split
    return None


def _assign_splits(files: list[PurePath], root: Path) -> dict[str, PurePath]:
    if len(files) == 1:
        return {"all": files[0]}
    named: dict[str, PurePath] = {}
    for file in files:
        split = _split_of(file)
        if split is None:
            raise UserError(f"{root / file}: name it or its folder train, val or test, or move it out of the dataset.")
        if split in named:
            raise UserError(f"{root}: both {named[split]} and {file} could be the {split} split. Keep one.")
        named[split] = file
    return named


def _attach_images(split: Split, source: PurePath, root: Path, by_name: dict[str, list[PurePath]]) -> None:
    """Points each record at its image on disk, and counts what cannot be used."""
    own = _split_of(source)
    candidates = [by_name.get(PureWindowsPath(record["file_name"]).name.casefold(), []) for record in split.records]
    folders = {folder: _split_of(folder) for folder in {file.parent for files in candidates for file in files}}
    if own is not None and own in folders.values():
        # Splits often repeat names such as 0001.jpg, and another split's must not stand in for a missing one.
        own_files = [[file for file in files if folders[file.parent] == own] for files in candidates]
        others = [[file for file in files if folders[file.parent] is None] for files in candidates]
        candidates = [mine or other for mine, other in zip(own_files, others, strict=True)]

    records = []
    for record, files in zip(split.records, candidates, strict=True):
        if files:
            record["file_name"] = str(root / _choose(files, record["file_name"], source, root))
            _check_image(record, split, root / source)
            records.append(record)
        else:
            split.problems["listed images that are not in the folder, left out"] += 1
    if not records:
        example = f", such as {split.records[0]['file_name']}," if split.records else ""
        raise UserError(f"{root / source}: none of its {len(split.records)} images{example} is under {root}.")
    split.records = records


def _choose(files: list[PurePath], listed: str, source: PurePath, root: Path) -> PurePath:
    """The file whose path ends most like the listed one, which may begin with another machine's folders."""
    if len(files) == 1:
        return files[0]
    wanted = PureWindowsPath(listed)
    likeness = {file: (shared_ending(file, wanted), file.parent == source.parent) for file in files}
    best, second, *_ = sorted(files, key=likeness.__getitem__, reverse=True)
    if likeness[best] == likeness[second]:
        raise UserError(f"{root / source}: {listed} could be {best} or {second}.")
    return best


def _check_image(record: Record, split: Split, source: Path) -> None:
    height, width = read_size(record["file_name"])
    listed = (record.setdefault("height", height), record.setdefault("width", width))
    if listed != (height, width):
        raise UserError(
            f"{record['file_name']} is {width}x{height} when upright, but {source} says {listed[1]}x{listed[0]}, "
            "so its boxes cannot be placed."
        )
    for annotation in record["annotations"]:
        x, y, w, h = annotation["bbox"]
        if annotation["iscrowd"] or annotation["ignore"]:
            split.problems["boxes marked iscrowd or ignore, not trained on"] += 1
        elif min(min(x + w, width) - max(x, 0), min(y + h, height) - max(y, 0)) < 1:
            split.problems["boxes with less than a pixel inside the image, not trained on"] += 1
        elif min(x, y, width - x - w, height - y - h) < -0.5:
            split.problems["boxes that leave the image, clipped for training"] += 1
