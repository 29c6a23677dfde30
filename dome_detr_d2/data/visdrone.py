"""VisDrone2019-DET's text files: one an image, with rows `x,y,w,h,score,category,truncation,occlusion`."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
from detectron2.structures import BoxMode

from ..errors import UserError
from .classes import VISDRONE_CLASSES
from .coco import Record, Split
from .images import IMAGE_SUFFIXES, read_size

IGNORED_REGION, OTHERS = 0, 11


def read_rows(path: Path) -> np.ndarray:
    """The first six columns (N, 6) of an annotation or results file, in the file's order."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read {path} as UTF-8 text: {error}.") from error
    rows: list[list[float]] = []
    for number, line in enumerate(lines, start=1):
        # One separator a line, so that a decimal comma fails instead of making two numbers.
        separator = ";" if ";" in line else "," if "," in line else None
        fields = [field.strip(' \t"') for field in line.rstrip(",; \t").split(separator)]
        if not any(fields) or (not rows and not any(map(_is_number, fields))):
            continue  # An empty row, or a heading.
        if not 6 <= len(fields) <= 8 or not all(map(_is_number, fields)):
            raise UserError(
                f"{path}, line {number}: expected x,y,w,h,score,category and two more numbers: {line[:80]!r}"
            )
        rows.append([float(field) for field in fields[:6]])
        if rows[-1][5] not in range(OTHERS + 1):
            raise UserError(f"{path}, line {number}: the category must be 0 to {OTHERS}, not {fields[5]}.")
    if not rows and any(character.isdigit() for line in lines for character in line):
        raise UserError(f"{path} has text, but no row of x,y,w,h,score,category.")
    return np.array(rows).reshape(-1, 6)


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def files_by_stem(folder: Path, suffixes: tuple[str, ...] = (".txt",)) -> dict[str, Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return {file.stem: file for file in files if file.suffix.lower() in suffixes and not file.name.startswith(".")}


def read_annotations(folder: Path) -> Split:
    """One record for each file, whose stem is its `image_id`. It knows nothing of the images yet.

    Classes 1-10 become annotations, with `ignore` where their score is 0. Ignored regions go under
    `ignored_regions`, and "others" are left out.
    """
    records = []
    problems: Counter[str] = Counter()
    for stem, file in files_by_stem(folder).items():
        rows = read_rows(file).tolist()
        annotations = [
            {"bbox": box, "bbox_mode": BoxMode.XYWH_ABS, "category_id": int(category) - 1, "ignore": int(score == 0)}
            for *box, score, category in rows
            if category not in (IGNORED_REGION, OTHERS)
        ]
        regions = [row[:4] for row in rows if row[5] == IGNORED_REGION]
        records.append(_record(stem, annotations, regions))
        problems += Counter(
            {
                "ignored regions, not trained on": len(regions),
                "'others', left out": len(rows) - len(annotations) - len(regions),
                "boxes under a pixel, not trained on": sum(min(row[2:4]) < 1 and 0 < row[5] < OTHERS for row in rows),
            }
        )
    return Split(records, VISDRONE_CLASSES, problems)


def read_split(folder: Path, *, labelled: bool = True) -> Split:
    """A folder as it is downloaded, with `images` and, unless it is the challenge's, `annotations`."""
    images = files_by_stem(folder / "images", IMAGE_SUFFIXES)
    if labelled:
        split = read_annotations(folder / "annotations")
    else:
        split = Split([_record(stem, [], []) for stem in images], VISDRONE_CLASSES, Counter())
    # A benchmark's figures mean nothing on part of it, so a gap is an error.
    if unpaired := sorted(images.keys() ^ {record["image_id"] for record in split.records}):
        raise UserError(
            f"{folder}: {len(unpaired)} images or annotation files lack their counterpart, such as {unpaired[0]}."
        )
    if not images:
        raise UserError(f"{folder / 'images'} holds no images.")
    for record in split.records:
        file = images[record["image_id"]]
        record["file_name"] = str(file)
        record["height"], record["width"] = read_size(file)
    return split


def _record(stem: str, annotations: list[dict], regions: list[list[float]]) -> Record:
    return {"image_id": stem, "file_name": f"{stem}.jpg", "annotations": annotations, "ignored_regions": regions}
