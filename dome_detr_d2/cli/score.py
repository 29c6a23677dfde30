"""`dome-detr score`."""

from argparse import Namespace
from dataclasses import asdict

import numpy as np

from ..data.registration import report
from ..errors import UserError
from ..evaluation.protocols import get_protocol
from ..evaluation.saved import read_detections, read_truth
from ..evaluation.scoring import score
from ..files import write_json


def run(args: Namespace) -> None:
    inputs = [path.resolve() for path in (args.truth, args.detections, args.image_sizes) if path]
    if args.json and args.json.resolve() in inputs:
        raise UserError(f"--json {args.json} would replace an input.")
    protocol = get_protocol(args.protocol)
    truth = read_truth(args.truth, args.image_sizes)
    if args.truth.is_file():
        report(str(args.truth), truth)
    detections = read_detections(args.detections, truth)
    # Exports can give two categories one name.
    names, ids = truth.classes.names, truth.classes.ids
    labels = [name if names.count(name) == 1 else f"{name} ({i})" for name, i in zip(names, ids, strict=True)]
    scores = score(truth.records, detections, labels, protocol)
    print(f"{len(truth.records)} images, {len(np.unique(detections.images))} of them with detections. {scores}")
    if args.json:
        write_json(asdict(scores), args.json)
