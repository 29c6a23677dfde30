"""`dome-detr score`."""

from argparse import Namespace
from dataclasses import asdict

from ..data.registration import report
from ..evaluation.protocols import get_protocol
from ..evaluation.saved import read_detections, read_truth
from ..evaluation.scoring import score
from ..files import write_json


def run(args: Namespace) -> None:
    protocol = get_protocol(args.protocol)
    truth = read_truth(args.truth, args.image_sizes)
    if args.truth.is_file():
        report(str(args.truth), truth)
    scores = score(truth.records, read_detections(args.detections, truth), truth.classes.names, protocol)
    print(f"{len(truth.records)} images. {scores}")
    if args.json:
        write_json(asdict(scores), args.json)
