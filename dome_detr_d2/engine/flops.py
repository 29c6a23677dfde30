"""Counts a model's arithmetic, which depends on how many windows and queries an image gets (the paper's table 6)."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ..modeling import DomeDETR, WindowSelector
from ..modeling.structures import Windows


@dataclass
class Cost:
    windows: float
    queries: float
    gflops: float  # Of convolutions, matrix products and attention, at two operations a multiply-add.


@dataclass(kw_only=True)
class _FixedWindows(WindowSelector):
    every: bool

    def __call__(self, density: Tensor) -> Windows:
        windows = super().__call__(density)
        windows.active.fill_(self.every)[:, 0, 0] = True
        return windows


@torch.no_grad()
def measure(detect: Callable[[], Iterable[dict[str, Any]]]) -> Cost:
    """The cost of `detect`, which runs one image."""
    # The counter does not see the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        (output,) = detect()
    return Cost(output["num_windows"], output["num_queries"], counter.get_total_flops() / 1e9)


def extreme_cost(model: DomeDETR, side: int, *, dense: bool) -> Cost:
    """With every window and candidate query if `dense`, and else with one window and the core queries."""
    model = copy.deepcopy(model)
    model.neck.windows = _FixedWindows(**vars(model.neck.windows), every=dense)
    if (paqi := model.queries.paqi) is not None:
        model.queries.paqi = None
        if dense:
            model.queries.num_queries = paqi.max_queries
    return measure(lambda: model([{"image": torch.zeros(3, side, side)}]))
