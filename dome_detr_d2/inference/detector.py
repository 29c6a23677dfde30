"""A model together with its preprocessing. Evaluation and prediction both go through this."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from ..data.preprocessing import Preprocessing
from ..modeling import DomeDETR
from .tiling import Tiling, join_tiles

# A CPU is fastest with a batch that its caches can hold, and a GPU with one that fills it.
_BATCH_PIXELS = {"cpu": 640**2, "cuda": 8 * 800**2}


class Detector:
    """`model` must be in evaluation mode."""

    def __init__(self, model: DomeDETR, preprocessing: Preprocessing) -> None:
        self.model = model
        self.preprocessing = preprocessing

    @torch.no_grad()
    def __call__(self, images: list[np.ndarray]) -> list[dict[str, Any]]:
        """The model's outputs for RGB images of any size, with `instances` on the CPU and counts summed over tiles."""
        tilings = [self.tiling(image) for image in images]
        inputs = chain.from_iterable(map(self.tile_inputs, images, tilings))
        outputs = chain.from_iterable(map(self.model, self._batches(inputs)))
        results = []
        for tiling in tilings:
            tiles = list(islice(outputs, len(tiling.tiles)))
            counts = {key: sum(tile[key] for tile in tiles) for key in ("num_queries", "num_windows")}
            results.append({"instances": join_tiles([tile["instances"].to("cpu") for tile in tiles], tiling), **counts})
        return results

    def tiling(self, image: np.ndarray) -> Tiling:
        return Tiling.of((image.shape[0], image.shape[1]), self.preprocessing.tile, self.preprocessing.overlap)

    def tile_inputs(self, image: np.ndarray, tiling: Tiling) -> Iterator[dict[str, Any]]:
        for x0, y0, x1, y1 in tiling.tiles:
            pixels, (height, width) = self.preprocessing(image[y0:y1, x0:x1])
            yield {"image": torch.tensor(pixels).permute(2, 0, 1), "height": height, "width": width}

    def _batches(self, inputs: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
        budget = _BATCH_PIXELS.get(self.model.device.type, _BATCH_PIXELS["cpu"])
        inputs = iter(inputs)
        for first in inputs:
            yield [first, *islice(inputs, max(budget // first["image"][0].numel() - 1, 0))]
