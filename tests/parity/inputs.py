"""Rebuilds the seeded checkpoints and scenes that the stored values were computed from."""

import json
import math
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch

DATA = Path(__file__).parent / "data"

_SCENES = {  # seed, side, clusters, objects in each
    "sparse": (1, 800, 1, 3),
    "typical": (2, 800, 5, 5),
    "dense": (3, 800, 120, 12),
    "small": (4, 320, 2, 12),
}


def _seeded(key, shape):
    noise = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
    if len(shape) <= 1:
        return 0.1 * noise + (0.0 if key.endswith("bias") else 1.0)
    is_box_output = "bbox_head" in key and ".layers.2." in key
    return (0.2 if is_box_output else 1.0) * noise / np.sqrt(math.prod(shape[1:]))


@cache
def released_state(model):
    fixed = dict(np.load(DATA / f"{model}.fixed.npz"))
    layout = json.loads((DATA / f"{model}.layout.json").read_text())
    return {
        key: torch.tensor(0)
        if key.endswith("num_batches_tracked")
        else torch.tensor(fixed[key] if key in fixed else _seeded(key, shape), dtype=torch.float32)
        for key, shape in layout.items()
    }


def scene(name):
    """An RGB image, its boxes as corners in pixels, and their classes."""
    seed, side, clusters, each = _SCENES[name]
    rng = np.random.RandomState(seed)
    image = rng.randint(88, 104, (side, side, 3)).astype(np.uint8)
    low = rng.randint(40, side - 56, (clusters, 2)).repeat(each, axis=0)
    low += rng.randint(-36, 37, low.shape)
    high = low + rng.randint(4, 17, low.shape)
    for (left, top), (right, bottom) in zip(low, high, strict=True):
        image[top:bottom, left:right] = rng.randint(160, 256, 3)
    return image, np.hstack([low + 0.1, high + 0.4]), rng.randint(0, 8, len(low))
