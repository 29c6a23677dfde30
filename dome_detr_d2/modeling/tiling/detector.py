"""Tiled (sliced) inference on images of any size. The model, `Predictor` and exports all go through this."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from detectron2.utils.logger import log_first_n

from ...errors import UserError
from ...io.images import Pixels
from ...structures.detections import Detections
from .grid import Tiling
from .joining import join_tiles
from .network import Network
from .preprocessing import Preprocessing

# A tile is crowded if this share of its query budget has become confident detections, or if even its lowest-ranked
# query candidate is confident. The second test is needed because one object may take many candidates, and objects that
# touch score low.
_CROWDED_SHARE, _CONFIDENT = 1 / 3, 0.3
_MOST_DIVISIONS = 2
_MOST_PAIRS = 2**25  # Pairs of query candidates in a batch. NMS takes about 20 bytes for each.
_FULL_SHARE = 0.5  # Warn if a tile that cannot be divided uses this share of its query budget.


@dataclass(slots=True)
class _Result:
    detections: Detections
    num_queries: int
    num_windows: int
    cutoff: float = 0.0  # A tile's: see `RawOutputs`.

    def expected_objects(self) -> float:
        scores = self.detections.scores
        return float(scores[scores >= _CONFIDENT].sum())


_NOTHING = _Result(Detections.join([]), 0, 0)


@dataclass
class _Job:
    """One image on its way through the batches."""

    tiling: Tiling
    results: dict[int, _Result] = field(default_factory=dict)

    def is_done(self) -> bool:
        return len(self.results) == len(self.tiling.tiles)

    def joined(self) -> _Result:
        results = [self.results[i] for i in range(len(self.results))]
        found = Detections.join([result.detections for result in results])
        found.images = np.arange(len(results)).repeat([len(result.detections) for result in results])
        return _Result(
            join_tiles(found, self.tiling),
            sum(result.num_queries for result in results),
            sum(result.num_windows for result in results),
        )


@dataclass(slots=True)
class _Tile:
    job: _Job
    index: int
    source: np.ndarray  # Masked where the image has no data.
    pixels: np.ndarray  # The network's input.
    covered: tuple[int, int]


class TiledDetector:
    """
    Attributes:
        on_progress: is called after each tile, with that tile's share of its image.
    """

    def __init__(self, network: Network, preprocessing: Preprocessing) -> None:
        self.network = network
        self.preprocessing = preprocessing
        self.on_progress: Callable[[float], object] = lambda share: None
        self._most_tiles = max(_MOST_PAIRS // network.query_budget**2, 1)

    def __call__(self, images: Iterable[Pixels]) -> Iterator[dict[str, Any]]:
        """For each RGB image of any size: `instances` on the CPU, and the model's counts summed over the tiles.

        Tiles of several images share a batch, so a few images may be taken before the first result comes.
        """
        side, overlap = self.preprocessing.tile, self.preprocessing.overlap
        for job in self._detect(((image, Tiling.of(image.shape, side, overlap)) for image in images), 0):
            whole = job.joined()
            instances = whole.detections.to_instances(job.tiling.image_size)
            yield {"instances": instances, "num_queries": whole.num_queries, "num_windows": whole.num_windows}

    def _detect(self, images: Iterable[tuple[Pixels, Tiling]], divisions: int) -> Iterator[_Job]:
        jobs: deque[_Job] = deque()

        def finish(job: _Job, index: int, result: _Result) -> None:
            job.results[index] = result
            if divisions == 0:
                self.on_progress(1 / len(job.tiling.tiles))

        def tiles() -> Iterator[_Tile]:
            for image, tiling in images:
                jobs.append(job := _Job(tiling))
                for index, source in enumerate(tiling.cut(image)):
                    if np.ma.isMaskedArray(source) and np.ma.getmaskarray(source)[..., 0].all():
                        finish(job, index, _NOTHING)
                    else:
                        yield _Tile(job, index, source, *self.preprocessing(source))

        for batch in self._batches(tiles()):
            for tile, result in zip(batch, self._run_retrying_oom(batch), strict=True):
                finish(tile.job, tile.index, self._divide_if_crowded(tile, result, divisions))
            while jobs and jobs[0].is_done():
                yield jobs.popleft()
        yield from jobs

    def _batches(self, tiles: Iterable[_Tile]) -> Iterator[list[_Tile]]:
        """Padding would reach a tile's features through the convolutions, so a batch has one size."""
        for (height, width, _), alike in groupby(tiles, key=lambda tile: tile.pixels.shape):
            size, rest = max(self.network.batch_pixels // (height * width), 1), iter(alike)
            while batch := list(islice(rest, min(size, self._most_tiles))):
                yield batch

    def _run_retrying_oom(self, batch: list[_Tile]) -> list[_Result]:
        """If the GPU's memory runs out, this batch and the later ones are halved."""
        try:
            return list(self._run(batch))
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                size = "{} x {} px".format(*batch[0].pixels.shape)
                raise UserError(f"The GPU has too little free memory for one tile of {size}.") from error
        self._most_tiles = half = min(len(batch) // 2, self._most_tiles)  # Outside `except`, the memory is free.
        return [result for i in range(0, len(batch), half) for result in self._run_retrying_oom(batch[i : i + half])]

    def _run(self, batch: list[_Tile]) -> Iterator[_Result]:
        pixels = np.stack([tile.pixels for tile in batch])
        boxes, scores, classes, queries, windows, cutoffs = (column.numpy() for column in self.network(pixels))
        cutoffs = np.broadcast_to(cutoffs, len(batch))
        scales = np.tile(np.array([tile.covered for tile in batch]) / pixels.shape[1:3], 2)[:, None, ::-1]
        boxes = boxes * scales.astype(np.float32)
        real = (scores > 0) & (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])
        every = Detections.from_corners(real.nonzero()[0], classes[real], boxes[real], scores[real])
        for i, (tile, found) in enumerate(zip(batch, every.by_image(len(batch)), strict=True)):
            if np.ma.isMaskedArray(tile.source):
                x, y = (found.boxes[:, :2] + found.boxes[:, 2:] / 2).astype(int).T
                missing = np.ma.getmaskarray(tile.source)[..., 0]
                found = found[~missing[y.clip(max=len(missing) - 1), x.clip(max=missing.shape[1] - 1)]]
            yield _Result(found, int(queries[i]), int(windows[i]), float(cutoffs[i]))

    def _divide_if_crowded(self, tile: _Tile, result: _Result, divisions: int) -> _Result:
        """A crowded tile is run again in four parts, each with a query budget of its own."""
        share = np.count_nonzero(result.detections.scores >= _CONFIDENT) / self.network.query_budget
        overflows = result.cutoff >= _CONFIDENT
        # A benchmark's image is never divided, so that its results stay comparable with the paper's.
        as_in_a_benchmark = self.preprocessing.stretch and len(tile.job.tiling.tiles) == 1
        if (overflows or share >= _CROWDED_SHARE) and divisions < _MOST_DIVISIONS and not as_in_a_benchmark:
            overlap = self.preprocessing.overlap
            sides = [math.floor(side / (2 - overlap)) + 1 for side in tile.source.shape[:2]]
            parts = Tiling.of(tile.source.shape, sides, overlap)
            divided = next(self._detect([(tile.source, parts)], divisions + 1)).joined()
            # Parts cut more objects in two, so their detections replace the tile's only if they find more.
            best = max(result, divided, key=_Result.expected_objects)
            return replace(divided, detections=best.detections)
        if overflows or share >= _FULL_SHARE:
            message = (
                f"Part of an image is crowded for the model's {self.network.query_budget} queries, "
                "so some objects may be missed. A smaller tile size gives them more."
            )
            log_first_n(logging.WARNING, message, name=__name__)
        return result
