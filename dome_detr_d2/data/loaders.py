"""Data loaders. A training batch depends on the seed and the iteration alone, not on workers, ranks or restarts."""

import logging
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from detectron2.data import DatasetFromList
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage

from ..errors import UnreadableImage, UserError
from ..io.bands import AS_IT_IS, BandSelection
from ..io.georeference import ground_resolution
from ..utils.threads import map_ahead
from .datasets.parts import open_record
from .datasets.records import Record, objects_of
from .mapper import TrainingMapper
from .transforms.step import Step
from .workers import map_in_workers

logger = logging.getLogger(__name__)

Batch = list[dict[str, Any]]

_MOST_STAND_INS = 50  # If so many random images in a row cannot be read, the fault is not with single files.


class TrainLoader:
    """Goes through the dataset in a new order each epoch. Every rank makes its share of `total_batch_size`.

    Args:
        steps_per_image: this many batches in a row are made from the same images, which the mapper can then keep.
        most_empty: the largest share of an epoch for images without objects. If there are more, each epoch draws anew.
        mapper: ours, or any that takes a dataset dict.
        max_iter, seed: those of the run, for a trainer that just iterates over the loader.

    Attributes:
        unreadable: why each image that another had to stand in for could not be read.
    """

    def __init__(
        self,
        *,
        dataset: list[Record],
        mapper: Callable[..., dict[str, Any]],
        total_batch_size: int,
        num_workers: int,
        steps_per_image: int = 1,
        most_empty: float = 1.0,
        max_iter: int = sys.maxsize,
        seed: int = 0,
    ) -> None:
        ranks = comm.get_world_size()
        if total_batch_size < 1 or total_batch_size % ranks:
            raise UserError(
                f"dataloader.train.total_batch_size ({total_batch_size}) must be a positive multiple of the "
                f"number of processes ({ranks})."
            )
        self._is_empty = np.array([not objects_of(record) for record in dataset], dtype=bool)
        self._num_empty, num_others = int(self._is_empty.sum()), int((~self._is_empty).sum())
        if num_others and self._num_empty > most_empty * len(dataset):
            self._num_empty = round(num_others * most_empty / (1 - most_empty))
        self._epoch_length = num_others + self._num_empty
        self._order = lru_cache(maxsize=2)(self._draw_order)
        self.dataset = DatasetFromList(dataset, copy=False)
        self.mapper = mapper
        self.total_batch_size = total_batch_size
        self.num_workers = num_workers
        self.steps_per_image = max(steps_per_image, 1)
        self.max_iter, self.seed = max_iter, seed
        self.batch_size = total_batch_size // ranks
        self._offset = comm.get_rank() * self.batch_size
        self.unreadable: set[str] = set()

    def __iter__(self) -> Iterator[Batch]:
        """Endless. In a trainer it starts at that trainer's iteration, so that a resumed run goes on where it was."""
        start = 0
        with suppress(AssertionError):
            start = get_event_storage().iter
        yield from self.batches(start, sys.maxsize, max(self.seed, 0), max_iter=self.max_iter)

    def batches(
        self, start: int, stop: int, seed: int, pin_memory: bool = False, max_iter: int | None = None
    ) -> Generator[Batch, None, None]:
        """Those of iterations `start` to `stop - 1`, in a run of `max_iter` or `stop`. The workers start at once."""
        make = partial(self._batch, max_iter=max_iter or stop, seed=seed)
        return self._reporting(map_in_workers(make, range(start, stop), self.num_workers, pin_memory))

    def _reporting(self, batches: Generator[Batch, None, None]) -> Generator[Batch, None, None]:
        with closing(batches):
            for batch in batches:
                for error in {error for item in batch for error in item.pop("unreadable", ())} - self.unreadable:
                    self.unreadable.add(error)
                    logger.warning(f"Skipped in training. {error}")
                yield batch

    def _batch(self, iteration: int, *, max_iter: int, seed: int) -> Batch:
        batch, batch_draw = [], np.random.default_rng([seed, 0, iteration]).random()
        for slot in range(self._offset, self._offset + self.batch_size):
            epoch, place = divmod(iteration // self.steps_per_image * self.total_batch_size + slot, self._epoch_length)
            np.random.seed([seed, iteration * self.total_batch_size + slot])  # Detectron2's augmentations draw from it.
            record = self.dataset[(order := self._order(seed, epoch))[place]]
            # Images are used for several steps because reading is slow, and then each is mixed with itself alone.
            others = order if self.steps_per_image == 1 else order[place, None]
            batch.append(self._sample(record, Step(iteration / max_iter, batch_draw, partial(self._draw, others))))
        return batch

    def _sample(self, record: Record, step: Step) -> dict[str, Any]:
        errors: list[str] = []
        while len(errors) < _MOST_STAND_INS:
            try:
                sample = self.mapper(record, step) if isinstance(self.mapper, TrainingMapper) else self.mapper(record)
                return sample | {"unreadable": errors}
            except UnreadableImage as error:
                errors.append(str(error))
                record = self._draw(len(self.dataset))
                step = replace(step, draw_record=record.copy)
        raise UserError(f"{len(errors)} images in a row could not be read, so training stops. {errors[-1]}")

    def _draw_order(self, seed: int, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([seed, 1, epoch])
        order = rng.permutation(len(self.dataset))
        if self._epoch_length == len(order):
            return order
        return rng.permutation(np.delete(order, np.flatnonzero(self._is_empty[order])[self._num_empty :]))

    def _draw(self, among: np.ndarray | int) -> Record:
        return self.dataset[np.random.choice(among)]


class EvalLoader:
    """This rank's share of the images, each exactly once. A large raster is not read yet, but stands in for its pixels.

    Attributes:
        on_unreadable: if set, it is given the error of an image that cannot be read, which is then left out.
    """

    on_unreadable: Callable[[UnreadableImage], object] | None = None

    def __init__(
        self, *, dataset: list[Record], batch_size: int, num_workers: int, band_selection: BandSelection = AS_IT_IS
    ) -> None:
        if batch_size < 1:
            raise UserError("dataloader.test.batch_size must be at least 1.")
        share: list[Record] = [
            {key: record[key] for key in ("image_id", "file_name", "window", "hidden") if key in record}
            for record in dataset[comm.get_rank() :: comm.get_world_size()]
        ]
        self.groups = [share[i : i + batch_size] for i in range(0, len(share), batch_size)]
        self.band_selection = band_selection
        self.num_workers = num_workers

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Batch]:
        # In threads: in the middle of a run NCCL has started, and forking is not safe.
        return map_ahead(self._open, self.groups, max(self.num_workers, 1))

    def _open(self, records: list[Record]) -> Batch:
        batch = []
        for record in records:
            try:
                image = open_record(record, self.band_selection)
                image = torch.tensor(image).permute(2, 0, 1) if type(image) is np.ndarray else image
                batch.append(record | {"image": image, "resolution": ground_resolution(record["file_name"])})
            except UnreadableImage as error:
                if self.on_unreadable is None:
                    raise
                self.on_unreadable(error)
        return batch
