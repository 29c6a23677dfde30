"""Recovers the split of a run folder of version 1, which held out a tenth of the images by their place in the list."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import yaml

from ..data.datasets.history import TRAIN, VAL
from ..data.datasets.records import Record
from ..errors import UserError
from ..io.files import read_json, read_text

_LOGGED = re.compile(rb"so (\d+) of (\d+) images are held out from training")


def unrecorded_split(folder: Path, records: Sequence[Record]) -> dict[str, str] | None:
    """Each image's side by its name, or None if the folder does not show that it was trained on just these images."""
    if not (logged := _logged_counts(folder)):
        return None
    sides, scored = by_position(records), _scored_ids(folder, logged[0])
    held_out = {record["image_id"] for record in records if sides[record["name"]] == VAL}
    return sides if logged[1] == len(records) and scored <= held_out else None


def scored_split(folder: Path, records: Sequence[Record]) -> dict[str, str]:
    """For a dataset that has changed since: the images that the run evaluated were not trained on. Others may be."""
    scored = _scored_ids(folder, (_logged_counts(folder) or (0, 0))[0])
    return {record["name"]: VAL if record["image_id"] in scored else TRAIN for record in records}


def by_position(records: Sequence[Record]) -> dict[str, str]:
    count = round(0.1 * len(records)) if len(records) >= 20 else 0
    held_out = np.random.RandomState(0).permutation(len(records)) < count
    return {record["name"]: VAL if held else TRAIN for record, held in zip(records, held_out, strict=True)}


def held_images_out(folder: Path) -> bool:
    return _logged_counts(folder) is not None


def was_trained_in(folder: Path, dataset: str) -> bool:
    """Whether the run's config names that `dataset.path`."""
    with suppress(UserError, yaml.YAMLError, KeyError, TypeError, OSError):
        config = yaml.load(read_text(folder / "config.yaml"), yaml.BaseLoader)  # This builds no object.
        return Path(dataset).samefile(config["dataset"]["path"])
    return False


def _logged_counts(folder: Path) -> tuple[int, int] | None:
    """How many images were held out when the run was last started, and from how many."""
    log = folder / "log.txt"
    found = _LOGGED.findall(log.read_bytes()) if log.is_file() else []
    return (int(found[-1][0]), int(found[-1][1])) if found else None


def _scored_ids(folder: Path, most: int) -> set[object]:
    """Those in the run's last evaluation, unless that had more images than were held out."""
    with suppress(UserError, KeyError, TypeError):
        ids = {entry["image_id"] for entry in read_json(folder / "inference/coco_instances_results.json")}
        return ids if len(ids) <= most else set()
    return set()
