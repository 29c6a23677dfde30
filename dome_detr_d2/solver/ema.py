"""An exponential moving average of the weights, which is what gets evaluated and shipped.

PyTorch's and timm's have no such ramp, and go through the model's state anew at every step.
"""

import copy
import math

import torch
from torch import Tensor

from ..modeling import DomeDETR


class ModelEMA:
    """After n updates the decay is `decay * (1 - exp(-n / ramp))`, so that the random start is soon forgotten."""

    def __init__(self, source: DomeDETR, *, decay: float, ramp: float) -> None:
        self.model = copy.deepcopy(source).eval().requires_grad_(False)
        self.decay = decay
        self.ramp = ramp
        self.updates = 0
        self._averages, self._sources = _floats(self.model), _floats(source)

    def update(self) -> None:
        self.updates += 1
        decay = self.decay * (1 - math.exp(-self.updates / self.ramp))
        torch._foreach_lerp_(self._averages, self._sources, 1 - decay)
        if self.model.density_pass is not None:
            self.model.density_pass.threshold.zero_()  # It was calibrated for the weights that are now gone.


def _floats(model: DomeDETR) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
