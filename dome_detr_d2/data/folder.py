"""Finds the splits of a user's dataset folder, and their images."""

import logging
import os
import re
from pathlib import Path, PurePath

from ..errors import UserError
from ..files import read_json
from .coco import Record, Split, parse_coco
from .images import read_size
from .locating import ImageLocator
from .splits import split_of

logger = logging.getLogger(__name__)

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
    found = {file: contents for file in files if (contents := _read_annotations(file, root)) is not None}
    if not found:
        raise UserError(f"dataset.path: {root} has no COCO annotation file. Expected:\n{LAYOUT}")

    locator, splits = ImageLocator(root, files), {}
    for name, file in _assign_splits(list(found), root).items():
        splits[name] = parse_coco(found[file], root / file)
        _attach_images(splits[name], file, locator)
    return splits


def _read_annotations(file: PurePath, root: Path) -> dict | None:
    """The file's contents, if it is meant as a COCO annotation file."""
    if file.suffix.lower() != ".json" or len(file.parts) > 3 or _NOT_BOXES.match(file.name):
        return None
    try:
        contents = read_json(root / file)
    except UserError as error:
        if split_of(file) or "annotation" in str(file).lower():
            raise
        logger.warning(f"Passed over: {error}")
        return None
    is_coco = isinstance(contents, dict) and len(contents.keys() & {"images", "annotations", "categories"}) >= 2
    return contents if is_coco else None


def _list_files(root: Path) -> list[PurePath]:
    """Relative to `root`, through links, without hidden ones."""
    files: list[PurePath] = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        relative = PurePath(folder).relative_to(root)
        files += [relative / name for name in sorted(names) if not name.startswith(".")]
    return files


def _assign_splits(files: list[PurePath], root: Path) -> dict[str, PurePath]:
    if len(files) == 1:
        return {"all": files[0]}
    named: dict[str, PurePath] = {}
    for file in files:
        if (split := split_of(file)) is not None and named.setdefault(split, file) != file:
            raise UserError(f"{root}: both {named[split]} and {file} could be the {split} split. Keep one.")
    for file in files:
        if file not in named.values() and "train" not in named:
            raise UserError(f"{root / file}: name it or its folder train, val or test, or move it out of the dataset.")
        if file not in named.values():
            logger.warning(f"{root / file} is not named train, val or test, so it is not used.")
    return named


def _attach_images(split: Split, source: PurePath, locator: ImageLocator) -> None:
    """Points each record at its image on disk, and counts what cannot be used."""
    files = locator.locate([record["file_name"] for record in split.records], source)
    missing = [record["file_name"] for record, file in zip(split.records, files, strict=True) if file is None]
    example = f", such as {missing[0]}," if missing else ""
    if len(missing) == len(files):
        raise UserError(f"{locator.root / source}: none of its {len(files)} images{example} is under {locator.root}.")
    if missing:
        split.problems[f"listed images{example} that are not in the folder, left out"] = len(missing)
    split.records = [
        record | {"file_name": str(file)} for record, file in zip(split.records, files, strict=True) if file
    ]
    for record in split.records:
        _check_image(record, split, locator.root / source)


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
