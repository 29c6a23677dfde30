"""A network together with its preprocessing. Evaluation and prediction both go through this."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import numpy as np

from ..data.preprocessing import Input, Preprocessing
from .joining import Sightings, join_tiles
from .network import Network
from .tiling import Tiling


@dataclass
class _Result:
    sightings: Sightings
    num_queries: int
    num_windows: int


class Detector:
    def __init__(self, network: Network, preprocessing: Preprocessing) -> None:
        self.network = network
        self.preprocessing = preprocessing

    def __call__(self, images: Iterable[np.ndarray]) -> Iterator[dict[str, Any]]:
        """For each RGB image of any size: `instances` on the CPU, and the model's counts summed over the tiles.

        Tiles of several images share a batch, so a few images are taken before the first result comes.
        """
        tilings: deque[Tiling] = deque()

        def tiles() -> Iterator[np.ndarray]:
            for image in images:
                tilings.append(tiling := self.tiling(image))
                yield from (image[y0:y1, x0:x1] for x0, y0, x1, y1 in tiling.tiles)

        results = self._run(tiles())
        for first in results:
            tiling = tilings.popleft()
            whole = _join([first, *islice(results, len(tiling.tiles) - 1)], tiling)
            instances = whole.sightings.to_instances(tiling.image_size)
            yield {"instances": instances, "num_queries": whole.num_queries, "num_windows": whole.num_windows}

    def tiling(self, image: np.ndarray) -> Tiling:
        return Tiling.of((image.shape[0], image.shape[1]), self.preprocessing.tile, self.preprocessing.overlap)

    def _run(self, tiles: Iterable[np.ndarray]) -> Iterator[_Result]:
        for batch in self._batches(map(self.preprocessing, tiles)):
            pixels, covered = map(np.stack, zip(*batch, strict=True))
            scales = np.tile(covered / pixels.shape[1:3], 2)[:, ::-1].astype(np.float32)
            found = (column.numpy() for column in self.network(pixels))
            for boxes, scores, classes, queries, windows, scale in zip(*found, scales, strict=True):
                real = (scores > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
                yield _Result(Sightings(boxes * scale, scores, classes)[real], int(queries), int(windows))

    def _batches(self, inputs: Iterable[Input]) -> Iterator[tuple[Input, ...]]:
        """Padding would reach a tile's features through the convolutions, so a batch has one size."""
        for (height, width, _), alike in groupby(inputs, key=lambda item: item[0].shape):
            size, rest = max(self.network.batch_pixels // (height * width), 1), iter(alike)
            while batch := tuple(islice(rest, size)):
                yield batch


def _join(results: list[_Result], tiling: Tiling) -> _Result:
    return _Result(
        join_tiles([result.sightings for result in results], tiling),
        sum(result.num_queries for result in results),
        sum(result.num_windows for result in results),
    )
