"""Settles which images a run trains on and which it scores, with regard to the checkpoint that it starts from."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from detectron2.data import DatasetCatalog
from detectron2.utils import comm
from omegaconf import DictConfig

from ..checkpoint import Checkpoint
from ..config import Splits
from ..data.datasets.catalog import get_records, register
from ..data.datasets.folder import Dataset
from ..data.datasets.history import NEITHER, TRAIN, VAL, History, identified
from ..data.datasets.holdout import Division, divide
from ..data.datasets.records import Record
from ..structures.classes import Classes
from . import unrecorded_split as unrecorded
from .run_data import RunData, refuse_trained_images

logger = logging.getLogger(__name__)

Purpose = Literal["train", "resume", "evaluate"]


@dataclass
class SplitRecord:
    """
    Attributes:
        image_sides: for the checkpoints.
        scores_are_stale: whether a resumed run's earlier scores were for other images or labels.
    """

    data: RunData
    image_sides: dict[str, str]
    scores_are_stale: bool

    def write(self, folder: Path) -> None:
        if comm.is_main_process():
            self.data.write(folder)


class RunSplit:
    """Registers custom_val if it has to be held out, and leaves `eval_name` None if there is nothing to evaluate on.

    Every rank must make one. Only the main rank reads the images, and tells the others.
    """

    def __init__(self, cfg: DictConfig, dataset: Dataset | None, start: Checkpoint | None, purpose: Purpose) -> None:
        self.cfg = cfg
        self.dataset = dataset
        self.purpose = purpose
        self.eval_name: str | None = cfg.dataset.eval
        self.folder = Path(start.source).expanduser().parent if start else None
        self._records: dict[str, list[Record]] = {}
        self._neither: list[Record] = []

        holds_out = bool(dataset) and "custom_train" in DatasetCatalog and "custom_val" not in DatasetCatalog
        holds_out &= purpose != "evaluate" or cfg.dataset.eval in ("custom_train", "custom_val")
        division = None
        if comm.is_main_process():
            self.earlier = RunData.read(self.folder) if self.folder else None
            self.history = self._recall(start, holds_out) if start else History()
            if dataset and holds_out:
                division = divide(self._identified("custom_train"), dataset.classes, self.history)
        if dataset and holds_out:
            self._register(comm.all_gather(division)[0], dataset)
        if self.eval_name == "custom_val" and self.eval_name not in DatasetCatalog:
            self.eval_name = None
            if dataset is None:
                logger.warning("Nothing is evaluated. To change that, name a registered dataset as dataset.eval.")
        if comm.is_main_process() and self.eval_name:
            self._check_scored_images()

    def splits(self, classes: Classes) -> Splits:
        return Splits(
            classes, get_records(self.cfg.dataset.train), get_records(self.eval_name) if self.eval_name else None
        )

    def record(self) -> SplitRecord:
        """Of a training run. Raises if a resumed run's data has changed too much."""
        return comm.all_gather(self._record() if comm.is_main_process() else None)[0]

    def _record(self) -> SplitRecord:
        scored = self.eval_name
        val = "custom_val" if self.dataset and "custom_val" in DatasetCatalog else scored
        records = {NEITHER: self._neither, VAL: self._identified(val), TRAIN: self._identified(self.cfg.dataset.train)}
        data, is_stale = RunData.of(records, self._identified(scored)), False
        if self.purpose == "resume" and self.folder:
            if self.history.by_name:
                known = set(self.earlier.names[VAL] if self.earlier else [])
                trained = [record["name"] for record in self.history.trained_on(records[VAL])]
                refuse_trained_images([name for name in trained if name not in known], self.folder)
            if self.earlier:
                self.earlier.report_changes(data, self.folder)
                is_stale = self.earlier.scored != data.scored
        return SplitRecord(data, self.history.after(records), is_stale)

    def _identified(self, name: str | None) -> list[Record]:
        if name and name not in self._records:
            self._records[name] = identified(get_records(name), self.dataset.root if self.dataset else None)
        return self._records[name] if name else []

    def _register(self, division: Division, dataset: Dataset) -> None:
        for line in division.lines():
            logger.warning(line)
        self._neither = division.records[NEITHER]
        for side in filter(division.records.get, (TRAIN, VAL)):
            self._records[f"custom_{side}"] = division.records[side]
            register(f"custom_{side}", division.records[side].copy, dataset.classes)
        if division.records[VAL] and "custom_all" in DatasetCatalog:
            logger.info("To score a model on all of this folder's images, set dataset.eval=custom_all.")

    def _check_scored_images(self) -> None:
        scored = self._identified(self.eval_name)
        training = self._identified(self.cfg.dataset.train if self.purpose != "evaluate" else None)
        digests = {record["digest"] for record in training}
        if seen := [x["name"] for x in scored if x["digest"] in digests or self.history.side_of(x) == TRAIN]:
            logger.warning(
                f"The model is trained on {len(seen)} of the {len(scored)} images of {self.eval_name}, so its "
                f"scores are too high (first: {seen[0]})."
            )

    def _recall(self, start: Checkpoint, holds_out: bool) -> History:
        assert self.folder is not None
        history = History(
            by_digest=start.image_sides or {},
            is_same_dataset=self.purpose == "resume"
            or bool(self.dataset and unrecorded.was_trained_in(self.folder, self.cfg.dataset.path)),
            keeps_validation=self.purpose != "train",
        )
        if self.earlier:
            history.by_name = self.earlier.sides
            history.digests = {name: own.image for name, own in self.earlier.images.items()}
            history.is_same_dataset |= not history.digests
        elif start.image_sides is None and self.dataset and "custom_train" in DatasetCatalog:
            history.by_name = self._unrecorded_sides(self.folder, history.is_same_dataset, holds_out)
            history.is_same_dataset = True
        return history

    def _unrecorded_sides(self, folder: Path, is_same_dataset: bool, holds_out: bool) -> dict[str, str]:
        """For a checkpoint that does not say what it was trained on."""
        records = self._identified("custom_train")
        if sides := unrecorded.unrecorded_split(folder, records):
            return sides
        if is_same_dataset and (folder / "log.txt").exists():
            if unrecorded.held_images_out(folder):
                logger.warning(f"The dataset has changed since {folder} was trained. Only what it scored stays out.")
                records = records + self._identified("custom_val" if "custom_val" in DatasetCatalog else None)
            return unrecorded.scored_split(folder, records)
        if holds_out and (self.purpose == "train" or unrecorded.held_images_out(folder)):
            logger.warning(
                "The checkpoint does not say what it was trained on. If it was these images, scores are high."
            )
        return unrecorded.by_position(records) if holds_out and self.purpose != "train" else {}
