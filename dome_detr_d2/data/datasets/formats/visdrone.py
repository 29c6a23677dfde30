"""VisDrone2019-DET's text files: one an image, with rows `x,y,w,h,score,category,truncation,occlusion`."""

from pathlib import Path

import numpy as np

from ....errors import UserError
from ....io.images import IMAGE_SUFFIXES, read_size
from ....structures.classes import VISDRONE_CLASSES
from ..records import Problems, Record, Split, make_annotation
from . import text

IGNORED_REGION, OTHERS = 0, 11


def fits(fields: list[str]) -> bool:
    """Other formats have rows of pixels too, so all eight columns must be there and be VisDrone's."""
    values = text.numbers(fields)
    return len(values) == 8 and max(values[1:4]) > 2 and values[5] in range(OTHERS + 1) and _has_flags(values)


def _has_flags(values: list[float]) -> bool:
    """Whether the score, the truncation and the occlusion are those of a label."""
    return 0 <= values[4] <= 1 and all(value in (-1, 0, 1, 2) for value in values[6:])


def read_rows(path: Path, *, labels: bool = False) -> np.ndarray:
    """The first six columns (N, 6) of an annotation or results file, in the file's order."""
    rows = []
    for row in text.read_rows(path):
        values = text.numbers(row.fields)
        if not 6 <= len(values) <= 8:
            raise row.error("expected x,y,w,h,score,category and two more numbers")
        if not (values[5].is_integer() and 0 <= values[5] <= OTHERS):
            raise row.error(f"the category must be 0 to {OTHERS}, not {row.fields[5]}")
        if labels and not _has_flags(values):
            raise row.error("a label's score must be 0 to 1, and its truncation and occlusion -1 to 2")
        row.check_heading("ltwh", "xywh")
        row.check_pixels(4)
        rows.append(values[:6])
    return np.array(rows).reshape(-1, 6)


def read_labels(path: Path, record: Record, problems: Problems) -> None:
    """Classes 1-10 become annotations, with `ignore` where their score is 0."""
    rows = read_rows(path, labels=True).tolist()
    record["ignored_regions"] = [row[:4] for row in rows if row[5] == IGNORED_REGION]
    record["annotations"] = [
        make_annotation(box, int(category) - 1, ignore=int(score == 0))
        for *box, score, category in rows
        if category not in (IGNORED_REGION, OTHERS)
    ]
    problems.note("ignored regions, not trained on", path.name, len(record["ignored_regions"]))
    problems.note("rows with a detector's score, taken as labels", path.name, sum(0 < row[4] < 1 for row in rows))
    problems.note("'others', left out", path.name, sum(row[5] == OTHERS for row in rows))


def files_by_stem(folder: Path, suffixes: tuple[str, ...] = (".txt",)) -> dict[str, Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return {file.stem: file for file in files if file.suffix.lower() in suffixes and not file.name.startswith(".")}


def read_annotations(folder: Path) -> Split:
    """One record for each file, whose stem is its `image_id`. The images are not opened."""
    split = Split([], VISDRONE_CLASSES)
    for stem, file in files_by_stem(folder).items():
        split.records.append(_record(stem))
        read_labels(file, split.records[-1], split.problems)
    return split


def read_split(folder: Path, *, labelled: bool = True) -> Split:
    """A folder as it is downloaded, with `images` and, unless it is the challenge's, `annotations`."""
    images = files_by_stem(folder / "images", IMAGE_SUFFIXES)
    split = read_annotations(folder / "annotations") if labelled else Split([*map(_record, images)], VISDRONE_CLASSES)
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


def _record(stem: str) -> Record:
    return {"image_id": stem, "file_name": f"{stem}.jpg", "annotations": [], "ignored_regions": []}
