"""`dome-detr score`."""

from argparse import Namespace
from dataclasses import asdict, fields

import numpy as np

from ..data.datasets.catalog import report
from ..evaluation.protocols import get_protocol
from ..evaluation.saved import read_detections, read_truth
from ..evaluation.scoring import Scores, score
from ..io.files import write_json
from .reports import check_report_path


def run(args: Namespace) -> None:
    if args.json:
        check_report_path(args.json, [field.name for field in fields(Scores)])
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
