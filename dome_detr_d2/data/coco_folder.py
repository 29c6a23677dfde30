"""A dataset folder with a COCO file for each split."""

import logging
import re
from pathlib import Path, PurePath

from ..errors import UserError
from ..files import read_json
from .checks import check_boxes, measure_image
from .formats.coco import parse_coco
from .locating import ImageLocator
from .records import Split
from .splits import UNSPLIT, split_name, split_of

logger = logging.getLogger(__name__)

# COCO's own folder has files for other tasks, and a run's output folder may lie inside the dataset.
_NOT_BOXES = re.compile(r"^(person_keypoints_|captions_|image_info_|metrics\.json$)")


def read_coco_folder(root: Path, files: list[PurePath]) -> dict[str, Split]:
    """The splits by their names on disk. There are none if `files` has no COCO file."""
    found = {file: contents for file in files if (contents := _read_annotations(file, root)) is not None}
    locator, splits = ImageLocator(root, files), {}
    for file in _one_for_each_split(list(found), root):
        splits[split_name(file) or UNSPLIT] = split = parse_coco(found.pop(file), root / file)
        _attach_images(split, file, locator)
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


def _one_for_each_split(files: list[PurePath], root: Path) -> list[PurePath]:
    if len(files) == 1:
        return files
    named: dict[str, PurePath] = {}
    for file in files:
        if (split := split_of(file)) is not None and named.setdefault(split, file) != file:
            raise UserError(f"{root}: both {named[split]} and {file} could be the {split} split. Keep one.")
    for file in files:
        if file not in named.values() and "train" not in named:
            raise UserError(f"{root / file}: name it or its folder train, val or test, or move it out of the dataset.")
        if file not in named.values():
            logger.warning(f"{root / file} is not named train, val or test, so it is not used.")
    return list(named.values())


def _attach_images(split: Split, source: PurePath, locator: ImageLocator) -> None:
    """Points each record at its image on disk, and counts what cannot be used."""
    listed, split.records = split.records, []
    files = locator.locate([record["file_name"] for record in listed], source)
    if not any(files):
        example = f", such as {listed[0]['file_name']}," if listed else ""
        raise UserError(f"{locator.root / source}: none of its {len(files)} images{example} is under {locator.root}.")
    for record, file in zip(listed, files, strict=True):
        if file is None:
            split.problems.note("listed images that are not in the folder, left out", record["file_name"])
        elif size := measure_image(file, split.problems):
            listed_size = (record.get("height", size["height"]), record.get("width", size["width"]))
            split.records.append(record | size | {"file_name": str(file), "listed_size": listed_size})
            check_boxes(split.records[-1], locator.root / source, split.problems)
