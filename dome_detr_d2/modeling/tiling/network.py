"""The interface for running a batch of tiles, and its PyTorch implementation."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from torch import Tensor

from ...errors import UserError
from ...utils.precision import Precision
from ..structures import RawOutputs, Size
from .planning import Scanner

if TYPE_CHECKING:
    from ..meta_arch import DomeDETR

# A CPU is fastest with a batch that its caches can hold, and a GPU with one that fills it.
BATCH_PIXELS = {"cpu": 900**2, "cuda": 8 * 800**2}


class Network(Protocol):
    batch_pixels: int
    query_budget: int  # The most queries, and so detections, that a tile can have.
    scanner: Scanner | None  # The density pass, if there is one.

    def __call__(self, tiles: np.ndarray) -> RawOutputs:
        """The detections, on the CPU, in RGB tiles (B, height, width, 3) in uint8."""


def require_finite(found: RawOutputs, source: object) -> RawOutputs:
    """A NaN passes no threshold, so it would look like an image without objects."""
    if not (found.scores.isfinite().all() and found.boxes[found.scores > 0].isfinite().all()):
        raise UserError(
            f"{source} gives NaN or infinity for an image: its weights are damaged, or its values overflow."
        )
    return found


class TorchNetwork:
    """`model` must be in evaluation mode. No `precision` keeps the caller's. `source` names it in messages."""

    def __init__(self, model: "DomeDETR", precision: str | None = None, source: object = "The model") -> None:
        self.model = model
        self.precision = Precision.choose(precision, model.device) if precision else None
        self.source = source
        if model.device.type == "cuda":
            model.pad_counts()
        self.batch_pixels = BATCH_PIXELS[model.device.type]
        self.query_budget = model.queries.budget
        self.scanner = None
        if (own := model.density_pass) is not None:
            self.scanner = Scanner(
                self._maps, own.threshold.item(), own.size_head.tolerance.item() if own.size_head else None
            )

    def __call__(self, tiles: np.ndarray) -> RawOutputs:
        return self._detect(self.to_device(tiles), None)

    def in_regions(self, regions: np.ndarray, places: np.ndarray, size: Size) -> RawOutputs:
        """The detections in tiles of `size`, at `places` as `cut_pyramid` takes them."""
        images = self.to_device(regions)
        return self._detect(images, (torch.from_numpy(places).to(images.device, non_blocking=True), size))

    def _detect(self, images: Tensor, tiles: tuple[Tensor, Size] | None) -> RawOutputs:
        with self.precision.inference() if self.precision else nullcontext():
            return require_finite(self.model.detect(images, tiles).cpu(), self.source)

    @torch.no_grad()
    def _maps(self, pixels: np.ndarray) -> np.ndarray:
        assert self.model.density_pass is not None
        with self.precision.inference() if self.precision else nullcontext():
            return torch.cat(self.model.density_pass.maps(self.to_device(np.stack([pixels])))).numpy(force=True)

    def to_device(self, tiles: np.ndarray) -> Tensor:
        images, device = torch.from_numpy(tiles), self.model.device
        if device.type == "cuda":
            images = images.pin_memory().to(device, non_blocking=True)
        return images.permute(0, 3, 1, 2)
