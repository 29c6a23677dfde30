"""The mask of active windows (section 3.3, equations 5-8)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ..structures import STRIDES, Windows


@dataclass(kw_only=True)
class WindowSelector:
    """Activates the windows in which the density passes a threshold, and always at least one.

    Attributes:
        size: a window's side in tokens of P3, each 8 px.
        threshold, step: T_init, and the amount by which it falls until some window passes it.
        spread: as in the released network, resize the windows' densities to P3 before the threshold, so that a dense
            window activates its neighbours. On a small crop that leaves nothing sparse.
    """

    size: int
    threshold: float
    step: float
    spread: bool

    def __call__(self, density: Tensor) -> Windows:
        window_density = F.max_pool2d(density.detach()[:, None], self.size * STRIDES[1], ceil_mode=True)
        level = window_density
        if self.spread:
            by_token = F.interpolate(level, scale_factor=self.size, mode="bilinear", align_corners=True)
            level = F.max_pool2d(by_token, self.size)

        peak = level.amax((2, 3), keepdim=True)
        steps = (torch.floor((self.threshold - peak) / self.step) + 1).clamp(min=0)  # Equation 6, solved for k.
        threshold = (self.threshold - steps * self.step).clamp(min=0)
        active = (level > threshold).flatten(1)
        # Not a scatter, which TensorRT lacks for booleans.
        active |= torch.arange(active.shape[1], device=active.device) == level.flatten(1).argmax(1, keepdim=True)
        return Windows(density=window_density[:, 0], active=active.view_as(level[:, 0]), tokens=self.size)
