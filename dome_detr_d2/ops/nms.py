"""Greedy NMS in which every box has its own IoU threshold (equation 14)."""

import numpy as np
import torch
from torch import Tensor

from .boxes import iou


def dynamic_nms(corners: Tensor, classes: Tensor, thresholds: Tensor, candidates: Tensor) -> Tensor:
    """Which candidates survive, for a whole batch.

    A box that is still alive removes the later boxes of its class whose IoU with it reaches its threshold.

    Args:
        corners: (B, K, 4) as (x0, y0, x1, y1), best first.
        classes, thresholds: (B, K).
        candidates: (B, K) bool. The other boxes neither survive nor remove any.
    """
    removes = iou(corners[:, :, None], corners[:, None]) >= thresholds[:, :, None]
    removes &= classes[:, :, None] == classes[:, None]
    removes &= candidates[:, :, None]
    # The custom operator is used only when tracing, because its first call takes a second.
    return candidates & (survivors_operator if torch.compiler.is_compiling() else _survivors)(removes)


def _survivors(removes: Tensor) -> Tensor:
    """The boxes (B, K) that no earlier live box removes. `removes` (B, K, K) says which box would remove which."""
    # Few pairs overlap, so their list goes to the host once, and no round below waits for the device.
    image, earlier, later = removes.triu(1).nonzero().cpu().numpy().T

    # Greedy NMS is the fixed point of "alive = not removed by a live box". Each round settles one more link
    # of every chain of overlapping boxes.
    alive = np.ones(tuple(removes.shape[:2]), dtype=bool)
    while True:
        acts = alive[image, earlier]
        survivors = np.ones_like(alive)
        survivors[image[acts], later[acts]] = False
        if np.array_equal(survivors, alive):
            return torch.from_numpy(alive).to(removes.device, non_blocking=True)
        alive = survivors


# A loop that depends on the data cannot be traced, so an export sees one operator, which deploy/nms.py lowers.
survivors_operator = torch.library.custom_op("dome_detr::survivors", _survivors, mutates_args=())
survivors_operator.register_fake(lambda removes: removes.new_empty(removes.shape[:2]))
