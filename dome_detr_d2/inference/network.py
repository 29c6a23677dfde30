"""What runs a batch of tiles."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ..modeling import DomeDETR
from ..modeling.structures import Found

# A CPU is fastest with a batch that its caches can hold, and a GPU with one that fills it.
BATCH_PIXELS = {"cpu": 640**2, "cuda": 8 * 800**2}


class Network(Protocol):
    batch_pixels: int
    query_budget: int  # The most queries, and so detections, that a tile can have.

    def __call__(self, tiles: np.ndarray) -> Found:
        """The detections, on the CPU, in RGB tiles (B, height, width, 3) in uint8."""


class TorchNetwork:
    """`model` must be in evaluation mode."""

    def __init__(self, model: DomeDETR, dtype: torch.dtype = torch.float32) -> None:
        self.model = model
        self.dtype = dtype
        self.batch_pixels = BATCH_PIXELS[model.device.type]
        self.query_budget = model.queries.budget

    def __call__(self, tiles: np.ndarray) -> Found:
        images = self.to_device(tiles)
        with torch.autocast(images.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.model.detect(images).cpu()

    def to_device(self, tiles: np.ndarray) -> Tensor:
        images, device = torch.from_numpy(tiles), self.model.device
        if device.type == "cuda":
            images = images.pin_memory().to(device, non_blocking=True)
        return images.permute(0, 3, 1, 2)
