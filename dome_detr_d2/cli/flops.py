"""`dome-detr flops`."""

from argparse import Namespace
from dataclasses import astuple
from functools import partial

import numpy as np
from detectron2.config import instantiate
from tabulate import tabulate
from tqdm import tqdm

from ..checkpoint import read_checkpoint
from ..config.loading import load_run_config
from ..data.loaders import image_of
from ..engine.building import build_trained, build_untrained
from ..engine.flops import extreme_cost, measure
from ..engine.runs import prepare_evaluation
from ..errors import UserError
from ..modeling.tiling.detector import Detector
from ..modeling.tiling.network import TorchNetwork
from ..utils.devices import choose_device


def run(args: Namespace) -> None:
    cfg = load_run_config(args.config_file, args.overrides)
    if cfg.train.init_checkpoint:
        read = partial(prepare_evaluation, cfg) if args.average else read_checkpoint
        model = build_trained(cfg, read(cfg.train.init_checkpoint))
    elif args.average:
        raise UserError("--average needs trained weights: add train.init_checkpoint=FILE.")
    else:
        cfg.model.denoiser = None
        model = build_untrained(cfg)  # The extremes do not depend on the weights.
    model.to(choose_device(cfg.train.device)).eval()
    preprocessing = instantiate(cfg.dataloader.preprocessing)
    side = preprocessing.size

    rows = [
        (f"{name}, {side} px", *astuple(extreme_cost(model, side, dense=name == "dense")))
        for name in ("sparse", "dense")
    ]
    if args.average:
        detector = Detector(TorchNetwork(model), preprocessing)
        batches = tqdm(instantiate(cfg.dataloader.test), unit="batch", disable=None)
        costs = [astuple(measure(partial(detector, [image_of(item)]))) for batch in batches for item in batch]
        rows.append((f"mean of {len(costs)} images of {cfg.dataset.eval}", *np.mean(costs, axis=0)))

    print(f"Parameters: {sum(parameter.numel() for parameter in model.parameters()):,}\n")
    print(tabulate(rows, headers=["scene", "windows", "queries", "GFLOPs"], floatfmt=".1f"))
