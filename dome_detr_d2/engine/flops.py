"""Counts a model's arithmetic, which depends on how many windows and queries an image gets (the paper's table 6)."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import instantiate
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from tqdm import tqdm

from ..checkpoint import read_checkpoint
from ..config import resolve
from ..config.building import build_trained, build_untrained
from ..config.loading import ConfigLike, load_run_config
from ..config.overrides import Overrides
from ..config.resolving import requested_device
from ..errors import UserError
from ..modeling import DomeDETR, WindowSelector
from ..modeling.structures import Windows
from ..modeling.tiling.preprocessing import as_size
from ..utils.devices import choose_device
from .runs import prepare_evaluation, using_data


class Cost(NamedTuple):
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


def count_costs(config: ConfigLike, overrides: Overrides, average: bool) -> tuple[int, dict[str, Cost]]:
    """The parameters, and the cost of a sparse scene, of a dense one and, with `average`, of `dataset.eval`."""
    cfg, costs = load_run_config(config, overrides), {}
    device, path = choose_device(requested_device(cfg)), cfg.train.init_checkpoint
    if average and not path:
        raise UserError("--average needs trained weights: add train.init_checkpoint=FILE.")
    if average:
        with using_data(cfg) as dataset:
            cfg, checkpoint = prepare_evaluation(cfg, dataset, path)
            model, batches = build_trained(cfg, checkpoint).to(device), instantiate(cfg.dataloader.test)
        each = [_measure(partial(model, [item])) for batch in tqdm(batches, disable=None) for item in batch]
        costs[f"mean of {len(each)} images of {cfg.dataset.eval}"] = Cost(*np.mean(each, axis=0))
    elif path:
        checkpoint = read_checkpoint(path, model=cfg.model)
        model = build_trained(resolve(cfg, checkpoint=checkpoint), checkpoint).to(device)
    else:  # The extremes do not depend on the weights.
        model = build_untrained(cfg, denoiser=None).to(device).eval()
    extremes = {f"{x}, {model.preprocessing.size} px": _extreme_cost(model, x == "dense") for x in ("sparse", "dense")}
    return sum(parameter.numel() for parameter in model.parameters()), extremes | costs


def _measure(detect: Callable[[], list[dict[str, Any]]]) -> Cost:
    # The counter does not see the CPU's fused attention.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        (output,) = detect()
    return Cost(int(output["num_windows"]), int(output["num_queries"]), counter.get_total_flops() / 1e9)


def _extreme_cost(model: DomeDETR, dense: bool) -> Cost:
    """With every window and candidate query if `dense`, and else with one window and the core queries."""
    model = copy.deepcopy(model)
    model.neck.windows = _FixedWindows(**vars(model.neck.windows), every=dense)
    if (paqi := model.queries.paqi) is not None:
        model.queries.paqi = None
        if dense:
            model.queries.num_queries = paqi.max_queries
    images = torch.zeros(1, 3, *as_size(model.preprocessing.size), device=model.device)
    return _measure(lambda: [model.detect(images)._asdict()])
