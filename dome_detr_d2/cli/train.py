"""`dome-detr train`, which is also train_net.py."""

from argparse import Namespace
from functools import partial

from ..config.loading import load_run_config
from ..engine import runs
from ..engine.launch import Cluster, launch


def run(args: Namespace) -> None:
    # Loaded here too, so that a mistake in it is reported once and not by every rank.
    cfg = load_run_config(args.config_file, args.overrides)
    cluster = Cluster(
        device=cfg.train.device,
        processes=args.num_gpus,
        machines=args.num_machines,
        machine_rank=args.machine_rank,
        url=args.dist_url,
    )
    launch(partial(_on_each_rank, args), cluster)


def _on_each_rank(args: Namespace) -> None:
    cfg = load_run_config(args.config_file, args.overrides)
    if args.eval_only:
        runs.evaluate(cfg)
    else:
        runs.train(cfg, args.resume)
