"""Checks that training and prediction are right on this machine, times them, and prints one table.

It needs no network and no data, and goes on after a step fails. The exit status is 1 if one did.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import torch
from tabulate import tabulate

from dome_detr_d2 import UserError
from dome_detr_d2.utils.devices import choose_device, count_gpus, describe_device
from dome_detr_d2.utils.threads import count_cores

from . import numbers, runs, timings
from .steps import FAILED, Context, run_steps

TIMINGS = [timings.training_step, timings.prediction, timings.loader]
CHECKS = [runs.compiled_demo, runs.demo, numbers.parity, numbers.precisions, runs.resuming, runs.ddp]  # Longest first.
_SECONDS = {"cuda": 460, "cpu": 3600}
_TIMINGS_SHARE = 0.4


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=_SECONDS, default="cuda", help="cpu runs the steps at small sizes")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the table here")
    parser.add_argument("--peer", metavar="DIR", help="where libreyolo is installed, if not in this environment")
    parser.add_argument("--only", nargs="+", choices=[step.__name__ for step in TIMINGS + CHECKS])
    parser.add_argument("--seconds", type=float, help="after which it ends what still runs (default on a GPU: 460)")
    args = parser.parse_args(argv)
    try:
        device = choose_device(args.device)
    except UserError as error:
        parser.exit(1, f"error: {error}\n")

    start, seconds = time.monotonic(), args.seconds or _SECONDS[args.device]
    count = count_gpus() if args.device == "cuda" else 1
    machine = f"{count} x {describe_device(device)}, {count_cores()} cores, PyTorch {torch.__version__}"
    print(machine, flush=True)
    timed, checked = ([x for x in steps if not args.only or x.__name__ in args.only] for steps in (TIMINGS, CHECKS))
    with tempfile.TemporaryDirectory() as folder:
        context = Context(args.device, Path(folder), args.peer or ("" if find_spec("libreyolo") else None))
        # Timings run alone. Checks share the machine, or they would not end in time.
        times = run_steps(timed, context, start + seconds * (_TIMINGS_SHARE if checked else 1), at_once=1)
        rows = run_steps(checked, context, start + seconds, at_once=min(count_cores(), len(CHECKS))) + times

    seconds, failed = time.monotonic() - start, sum(row.verdict == FAILED for row in rows)
    print(tabulate(map(asdict, rows), headers="keys", floatfmt=".4g", tablefmt="github"))
    print(f"\n{failed or 'No'} rows failed, in {seconds:.0f} s on {machine}.")
    if args.json:
        listed = [{key: None if x != x or x == math.inf else x for key, x in asdict(row).items()} for row in rows]
        report = {"device": args.device, "machine": machine, "seconds": seconds, "passed": not failed, "rows": listed}
        args.json.parent.mkdir(parents=True, exist_ok=True)
        args.json.write_text(json.dumps(report, indent=1))
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
