"""What a run's folder records of its data, and what has changed since. docs/training.md describes the files."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data.datasets.history import NEITHER, TRAIN, VAL, digest
from ..data.datasets.records import Problems, Record, box_array, is_trained_on
from ..errors import UserError
from ..io.files import check_format_version, read_json, write_json

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # A folder of version 1 has neither file: see `unrecorded_split`.
_SPLITS, _DIGESTS = "splits.json", "digests.json"
_RECLASSED = "images whose boxes have other classes"
START_ANEW = "Undo that, or fine-tune in a new train.output_dir with train.init_checkpoint."


class Digests(NamedTuple):
    image: str
    boxes: str
    classes: str

    @classmethod
    def of(cls, record: Record) -> "Digests":
        """They do not depend on the order of the labels."""
        annotations = record.get("annotations", [])
        boxes = box_array(annotations).round(2) + 0.0
        classes = np.array([[item["category_id"], is_trained_on(item)] for item in annotations], "<i8").reshape(-1, 2)
        order = np.lexsort([*classes.T, *boxes.T])
        return cls(record["digest"], digest(boxes[order].tobytes()), digest(classes[order].tobytes()))


@dataclass
class RunData:
    """
    Attributes:
        names: those of the images on each side.
        images: by name.
        scored: a digest of the evaluated images and their labels.
    """

    names: dict[str, list[str]]
    images: dict[str, Digests]
    scored: str

    @classmethod
    def of(cls, records: dict[str, list[Record]], scored: Sequence[Record]) -> "RunData":
        return cls(
            {side: [record["name"] for record in own] for side, own in records.items()},
            {record["name"]: Digests.of(record) for own in records.values() for record in own},
            digest(repr(sorted(map(tuple, map(Digests.of, scored)))).encode()),
        )

    @classmethod
    def read(cls, folder: Path) -> "RunData | None":
        if not (folder / _SPLITS).exists():
            return None
        splits: Any = read_json(folder / _SPLITS)
        more: Any = read_json(folder / _DIGESTS) if (folder / _DIGESTS).exists() else {}
        try:
            check_format_version(more.get("format_version", FORMAT_VERSION), FORMAT_VERSION, folder / _DIGESTS)
            names = {NEITHER: more.get(NEITHER, []), VAL: splits[VAL], TRAIN: splits[TRAIN]}
            images = {name: Digests(*own) for name, own in more.get("images", {}).items()}
            return cls({side: list(map(str, own)) for side, own in names.items()}, images, more.get("scored", ""))
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{folder / _SPLITS} or {_DIGESTS} is not as training wrote it: {error}.") from error

    def write(self, folder: Path) -> None:
        more = {"format_version": FORMAT_VERSION, "scored": self.scored, NEITHER: self.names[NEITHER]}
        write_json(more | {"images": self.images}, folder / _DIGESTS)
        write_json({side: self.names[side] for side in (TRAIN, VAL)}, folder / _SPLITS)

    @cached_property
    def sides(self) -> dict[str, str]:
        return {name: side for side in (NEITHER, VAL, TRAIN) for name in self.names[side]}

    def report_changes(self, now: "RunData", folder: Path) -> None:
        """Logs how `now` differs, and refuses it if the run could not go on soundly."""
        earlier_name = self._match(now)
        changes, compared = Problems(), 0
        for name, old in earlier_name.items():
            if old is None:
                changes.note("images added", name)
            elif self.sides[old] != now.sides[name]:
                changes.note(f"images moved from {self.sides[old]} to {now.sides[name]}", name)
            if before := self.images.get(old or ""):
                own = now.images[name]
                compared += before.boxes != digest(b"")
                changes.note("images with other pixels", name, int(before.image != own.image))
                changes.note("images with other boxes", name, int(before.boxes != own.boxes))
                changes.note(_RECLASSED, name, int(before.boxes == own.boxes and before.classes != own.classes))
        for name in sorted(self.sides.keys() - set(earlier_name.values())):
            changes.note("images removed", name)

        listed = "; ".join(changes.lines())
        if not any(self.sides.get(old or "") == TRAIN for old in earlier_name.values()):
            raise UserError(f"The dataset has none of the images that {folder} was trained on: {listed}. {START_ANEW}")
        if changes.counts[_RECLASSED] > compared / 2:
            raise UserError(f"Most labels have other classes than {folder} was trained on: {listed}. {START_ANEW}")
        if listed:
            logger.warning(f"The data has changed since this run was last started: {listed}.")

    def _match(self, now: "RunData") -> dict[str, str | None]:
        """For each image's present name, its earlier one: that of the same file, or else the same name."""
        by_digest = defaultdict(list)
        for name, own in self.images.items():
            if name in self.sides and own.image != now.images.get(name, Digests("", "", "")).image:
                by_digest[own.image].append(name)
        matched = {}
        for name, own in now.images.items():
            is_unchanged = name in self.images and self.images[name].image == own.image
            renamed = None if is_unchanged or not by_digest[own.image] else by_digest[own.image].pop()
            matched[name] = renamed or (name if name in self.sides else None)
        return matched


def refuse_trained_images(names: Sequence[str], folder: Path) -> None:
    """`names` have joined validation after the run was trained on them."""
    if names:
        raise UserError(
            f"{len(names)} validation images, such as {names[0]}, were training images of {folder}, so its scores "
            f"would be too high. {START_ANEW}"
        )
