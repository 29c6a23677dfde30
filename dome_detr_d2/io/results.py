"""Writes detections as a COCO results list, or as the files that VisDrone's server takes."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..structures.detections import Detections
from .files import atomic_write

# Rows as we write them. Neither format has room for a signature, so their exact layout tells our files from others.
_TEXT, _PIXELS, _SCORE = r'"(?:[^"\\]|\\.)*"', r"-?\d+\.\d{3}", r"\d\.\d{6}"
_PREDICTED_ROW = re.compile(
    rf'\{{"image_id": \d+, "file_name": ({_TEXT}), (?:"frame": \d+, "time": \S+, )?"category_id": \S+, '
    rf'"category_name": {_TEXT}, "bbox": \[(?:{_PIXELS}, ){{3}}{_PIXELS}\], "score": {_SCORE}\}},?\n'.encode()
)
_EMPTY_SUBMISSION = "0,0,1,1,0,0,-1,-1\n"  # The toolkit fails on an empty file, and never scores category 0.
_SUBMISSION = re.compile(rf"(?:(?:{_PIXELS},){{4}}{_SCORE},\d+,-1,-1\n)+|{_EMPTY_SUBMISSION}".encode())


def write_coco_results(
    images: Iterable[tuple[dict[str, Any], Detections]], class_fields: Sequence[dict[str, Any]], path: Path
) -> None:
    """Each entry has its image's fields, its class's fields, `bbox` and `score`.

    Formatted here, image by image: `json` takes several times as long for a benchmark's millions of entries.
    """
    by_class = [json.dumps(fields)[1:-1] for fields in class_fields]
    with atomic_write(path) as file:
        file.write(b"[")
        separator = b"\n"
        for image_fields, found in images:
            start = json.dumps(image_fields)[:-1]
            entries = [
                f'{start}, {by_class[k]}, "bbox": [{x:.3f}, {y:.3f}, {w:.3f}, {h:.3f}], "score": {score:.6f}}}'
                for k, (x, y, w, h), score in _rows(found)
            ]
            if entries:
                file.write(separator + ",\n".join(entries).encode())
                separator = b",\n"
        file.write(b"\n]\n")


def read_predicted_names(path: Path) -> set[str] | None:
    """The file names in a results list that `dome-detr predict` wrote. None for any other file."""
    names = set()
    with path.open("rb") as file:
        if file.readline(2) != b"[\n":
            return None
        while row := _PREDICTED_ROW.fullmatch(line := file.readline()):
            names.add(row[1])
        return {json.loads(name) for name in names} if line + file.read(1) == b"]\n" else None


def write_visdrone_results(images: Iterable[tuple[str, Detections]], folder: Path) -> None:
    """One file for each image's stem, by falling score, because the toolkit cuts at 500 rows before it sorts."""
    folder.mkdir(parents=True, exist_ok=True)
    for stem, found in images:
        best_first = found[np.argsort(-found.scores, kind="stable")]
        rows = [
            f"{x:.3f},{y:.3f},{w:.3f},{h:.3f},{score:.6f},{k + 1},-1,-1\n"
            for k, (x, y, w, h), score in _rows(best_first)
        ]
        (folder / f"{stem}.txt").write_text("".join(rows) or _EMPTY_SUBMISSION)


def remove_visdrone_results(folder: Path) -> None:
    """Deletes the files in `folder` that `write_visdrone_results` wrote."""
    for path in folder.glob("*.txt"):
        if path.is_file() and _SUBMISSION.fullmatch(path.read_bytes()):
            path.unlink()


def _rows(found: Detections) -> Iterable[tuple[int, list[float], float]]:
    return zip(found.classes.tolist(), found.boxes.tolist(), found.scores.tolist(), strict=True)
