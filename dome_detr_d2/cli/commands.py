"""Each command: from its arguments to a call of the package, and from the result to text."""

from argparse import Namespace
from dataclasses import asdict, fields

from tabulate import tabulate

from .. import api
from ..data.datasets.records import describe_problem
from ..io.files import write_json
from .reports import check_report_path

_PREDICT_OPTIONS = (
    "threshold",
    "explain",
    "config",
    "device",
    "tile",
    "exhaustive",
    "scale",
    "bands",
    "levels",
    "precision",
    "compile",
    "runtime",
)
_REPORT_KEYS = ("format", "category_ids", "splits")  # Those of the first release have no others.


def demo(args: Namespace) -> None:
    from ..engine.demo import run_demo

    folder, scores = run_demo(args.output, args.overrides)
    print(f"\nOn unseen scenes: AP50 {scores['AP50']:.1f}, AP {scores['AP']:.1f}")
    print(f"Pictures: {folder.path / 'pictures'}\nModel:    {folder.final}")


def train(args: Namespace) -> None:
    cluster = {key: vars(args)[key] for key in ("num_gpus", "num_machines", "machine_rank", "dist_url")}
    if args.eval_only:
        api.evaluate(config=args.config, overrides=args.overrides, **cluster)
    else:
        api.train(args.config, overrides=args.overrides, resume=args.resume, **cluster)


def inspect(args: Namespace) -> None:
    if args.json:
        check_report_path(args.json, _REPORT_KEYS, (*_REPORT_KEYS, "problems", "validation"))
    report = api.inspect(args.dataset, args.output, images=args.images)
    splits = report["splits"]
    rows = [[key, *(split[key] for split in splits.values())] for key in ("images", "boxes")]
    rows += [[f"- {name}", *(x["classes"].get(name, 0) for x in splits.values())] for name in report["category_ids"]]
    print(tabulate(rows, [f"{report['format']} labels", *splits]), end="\n\n")
    problems = [describe_problem(**problem) for problem in report["problems"]]
    problems += [f"{name}: {describe_problem(**x)}" for name, split in splits.items() for x in split["problems"]]
    print("\n".join(problems) or "No problems.")
    if notes := report["validation"] + ([f"Pictures: {args.output}"] if args.output else []):
        print("", *notes, sep="\n")
    if args.json:
        write_json(report, args.json)


def predict(args: Namespace) -> int:
    """The status is 1 if a file could not be read. The others are still done."""
    done = api.predict(args.checkpoint, args.inputs, args.output, **{key: vars(args)[key] for key in _PREDICT_OPTIONS})
    print(done)
    return int(bool(done.errors))


def export(args: Namespace) -> None:
    options = {key: vars(args)[key] for key in ("size", "static", "int8", "exhaustive", "config")}
    print(f"Wrote {api.export(args.checkpoint, args.output, **options)}")


def score(args: Namespace) -> None:
    from ..evaluation.saved import score_saved
    from ..evaluation.scoring import Scores

    if args.json:
        check_report_path(args.json, [field.name for field in fields(Scores)])
    print(scores := score_saved(args.truth, args.detections, args.protocol, args.image_sizes))
    if args.json:
        write_json(asdict(scores), args.json)


def flops(args: Namespace) -> None:
    from ..engine.flops import count_costs

    parameters, costs = count_costs(args.config, args.overrides, args.average)
    print(f"Parameters: {parameters:,}\n")
    rows = [(scene, *cost) for scene, cost in costs.items()]
    print(tabulate(rows, headers=["scene", "windows", "queries", "GFLOPs"], floatfmt=".1f"))
