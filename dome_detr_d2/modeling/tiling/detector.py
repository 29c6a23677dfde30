"""Tiled (sliced) inference on images of any size. The model, `Predictor` and exports all go through this."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, cast

import numpy as np
import torch
from detectron2.utils.logger import log_first_n

from ...errors import UserError
from ...io.images import Pixels
from ...io.zooming import Readable
from ...structures.detections import Detections
from .grid import Layout, Tiling
from .joining import join_tiles
from .network import Network, TorchNetwork
from .planning import Planner
from .preprocessing import Preprocessing
from .regions import Regions
from .views import Source, Viewfinder, Views

# A tile is crowded if this share of its query budget has become confident detections, or if even its lowest-ranked
# query candidate is confident. The second test is needed because one object may take many candidates, and objects that
# touch score low.
_CROWDED_SHARE, _CONFIDENT = 1 / 3, 0.3
_MOST_DIVISIONS = 2
_WAITING_BATCHES = 8  # Images wait for a batch to fill until they have this many times its pixels.
_FULL_SHARE = 0.5  # Warn if a tile that cannot be divided uses this share of its query budget.


@dataclass(slots=True)
class _Result:
    detections: Detections
    num_queries: int
    num_windows: int
    cutoff: float = 0.0  # A tile's: see `RawOutputs`.

    @classmethod
    def of_all(cls, results: "list[_Result]") -> "_Result":
        """The detections' `images` say which result they come from."""
        found = Detections.join([result.detections for result in results])
        found.images = np.arange(len(results)).repeat([len(result.detections) for result in results])
        return cls(found, sum(result.num_queries for result in results), sum(result.num_windows for result in results))

    def expected_objects(self) -> float:
        scores = self.detections.scores
        return float(scores[scores >= _CONFIDENT].sum())


_NOTHING = _Result(Detections.join([]), 0, 0)


@dataclass
class _Job:
    """One image on its way through the batches."""

    layout: Layout
    share: float
    results: dict[int, _Result] = field(default_factory=dict)

    def is_done(self) -> bool:
        return len(self.results) == self.layout.num_inputs

    def joined(self) -> _Result:
        results = [self.results[i] for i in range(len(self.results))]
        found = Detections.join([self.layout.unpack(i, result.detections) for i, result in enumerate(results)])
        return _Result(
            join_tiles(found, self.layout),
            sum(result.num_queries for result in results),
            sum(result.num_windows for result in results),
        )


@dataclass(slots=True)
class _Input:
    job: _Job
    index: int
    source: np.ndarray  # Masked where the image has no data.
    pixels: np.ndarray
    covered: tuple[int, int]

    @property
    def origins(self) -> np.ndarray:
        """(x, y) of each tile that gets queries of its own."""
        layout = self.job.layout
        return layout.shown_in(self.index)[2] if isinstance(layout, Regions) else np.zeros((1, 2), int)

    @property
    def tile_size(self) -> tuple[int, int] | None:
        """A region's."""
        return self.job.layout.size if isinstance(self.job.layout, Regions) else None

    def tiles(self) -> list[np.ndarray]:
        height, width = self.tile_size or self.source.shape[:2]
        return [self.source[y : y + height, x : x + width] for x, y in self.origins.tolist()]


class TiledDetector:
    """
    Args:
        exhaustive: looks everywhere, whatever the network's density pass says.
        scale: enlarges every image by this factor, whatever its ground resolution and its objects' sizes.

    Attributes:
        on_progress: is called after each tile, with that tile's share of its image.
    """

    def __init__(
        self, network: Network, preprocessing: Preprocessing, exhaustive: bool = False, scale: float | None = None
    ) -> None:
        self.network = network
        self.preprocessing = preprocessing
        scanner = network.scanner and network.scanner.if_useful(exhaustive)
        self.viewfinder = Viewfinder(Planner(preprocessing, network.query_budget), scanner, scale)
        self.on_progress: Callable[[float], object] = lambda share: None
        self._most_tiles = self.viewfinder.planner.most_tiles

    def __call__(self, images: Iterable["Pixels | Source"]) -> Iterator[dict[str, Any]]:
        """For each RGB image of any size, what `DomeDETR` gives in evaluation mode.

        Tiles of several images share a batch, so a few images may be taken before the first result comes.
        """
        under_way: deque[Views] = deque()

        def views() -> Iterator[tuple[Readable, Layout, float]]:
            for image in images:
                under_way.append(own := self.viewfinder(image if isinstance(image, Source) else Source(image)))
                inputs = [max(view.layout.num_inputs, 1) for view in own.views]
                for view, count in zip(own.views, inputs, strict=True):
                    yield view.image, view.layout, count / sum(inputs)

        results = (job.joined() for job in self._detect(views(), 0))
        for first in results:
            own = under_way.popleft()
            by_view = [first, *islice(results, len(own.views) - 1)]
            height, width = own.scanned.source.shape[:2]
            yield {
                "instances": own.merge([x.detections for x in by_view]).to_instances((height, width)),
                "num_queries": sum(result.num_queries for result in by_view),
                "num_windows": sum(result.num_windows for result in by_view),
                "looked_at": np.vstack([view.layout.cores / (view.image.shape[1::-1] * 2) for view in own.views]),
                "scale": own.scale,
                "doubt": own.doubt,
            }

    def _detect(self, images: Iterable[tuple[Readable, Layout, float]], divisions: int) -> Iterator[_Job]:
        """Each of `images` comes with its layout, and its share of the progress."""
        jobs: deque[_Job] = deque()
        # Padding would reach a tile's features through the convolutions, so a batch has one size.
        batches: dict[object, list[_Input]] = {}

        def finish(job: _Job, index: int, result: _Result) -> None:
            job.results[index] = result
            self.on_progress(job.share / job.layout.num_inputs)

        def run(*kinds: object) -> Iterator[_Job]:
            for batch in map(batches.pop, kinds):
                results = iter(self._run_retrying_oom(batch))
                for item in batch:
                    by_tile = [self._checked(item.job, tile, next(results), divisions) for tile in item.tiles()]
                    finish(item.job, item.index, _Result.of_all(by_tile))
            while jobs and jobs[0].is_done():
                yield jobs.popleft()

        for image, layout, share in images:
            jobs.append(job := _Job(layout, share))
            if not layout.num_inputs:
                self.on_progress(share)
            for index, source in enumerate(layout.cut(image)):
                if np.ma.isMaskedArray(source) and np.ma.getmaskarray(source)[..., 0].all():
                    finish(job, index, _NOTHING)
                    continue
                item = _Input(job, index, source, *self.preprocessing(source, layout.input_size(index)))
                batches.setdefault(kind := (item.pixels.shape, item.tile_size), []).append(item)
                fitting = self.network.batch_pixels // item.pixels[..., 0].size
                if len(batches[kind]) >= min(fitting, self._most_tiles // len(item.origins)):
                    yield from run(kind)
            waiting = sum(math.prod(job.layout.image_size) for job in jobs)
            yield from run(*batches if waiting > _WAITING_BATCHES * self.network.batch_pixels else ())
        yield from run(*batches)

    def _run_retrying_oom(self, batch: list[_Input]) -> list[_Result]:
        """Each tile's result. If the GPU's memory runs out, this batch and the later ones are halved."""
        try:
            return self._run(batch)
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                size = "{} x {} px".format(*batch[0].pixels.shape)
                raise UserError(f"The GPU has too little free memory for one tile of {size}.") from error
        half = min(len(batch) // 2, self._most_tiles)  # Outside `except`, the memory is free.
        self._most_tiles = half * len(batch[0].origins)
        return [result for i in range(0, len(batch), half) for result in self._run_retrying_oom(batch[i : i + half])]

    def _run(self, batch: list[_Input]) -> list[_Result]:
        pixels = np.stack([item.pixels for item in batch])
        places = np.vstack([np.insert(item.origins, 0, i, axis=1) for i, item in enumerate(batch)])
        size = batch[0].tile_size
        outputs = cast(TorchNetwork, self.network).in_regions(pixels, places, size) if size else self.network(pixels)
        boxes, scores, classes, queries, windows, cutoffs = (column.numpy() for column in outputs)
        scales = np.tile(np.array([item.covered for item in batch]) / pixels.shape[1:3], 2)[places[:, 0], None, ::-1]
        boxes = boxes * scales.astype(np.float32)
        real = (scores > 0) & (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])
        every = Detections.from_corners(real.nonzero()[0], classes[real], boxes[real], scores[real])
        counts = (column.tolist() for column in (queries, windows, np.broadcast_to(cutoffs, len(places))))
        return list(map(_Result, every.by_image(len(places)), *counts))

    def _checked(self, job: _Job, tile: np.ndarray, result: _Result, divisions: int) -> _Result:
        """Without detections where there is no data. A crowded tile is run again in four parts, with a budget each."""
        if np.ma.isMaskedArray(tile):
            found, missing = result.detections, np.ma.getmaskarray(tile)[..., 0]
            x, y = (found.boxes[:, :2] + found.boxes[:, 2:] / 2).astype(int).T
            result.detections = found[~missing[y.clip(max=len(missing) - 1), x.clip(max=missing.shape[1] - 1)]]
        share = np.count_nonzero(result.detections.scores >= _CONFIDENT) / self.network.query_budget
        overflows = result.cutoff >= _CONFIDENT
        # A benchmark's image is never divided, so that its results stay comparable with the paper's.
        as_in_a_benchmark = self.preprocessing.stretch and job.layout.num_inputs == 1
        if (overflows or share >= _CROWDED_SHARE) and divisions < _MOST_DIVISIONS and not as_in_a_benchmark:
            overlap = self.preprocessing.overlap
            sides = [math.floor(side / (2 - overlap)) + 1 for side in tile.shape[:2]]
            parts = Tiling.of(tile.shape, sides, overlap)
            divided = next(self._detect([(tile, parts, 0)], divisions + 1)).joined()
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
