"""Compares an export with its checkpoint's network, and with the ground truth."""

import numpy as np
from tqdm import tqdm

from ..data.datasets.records import Split
from ..data.datasets.statistics import spread_over
from ..data.scenes import make_scene
from ..errors import UserError
from ..evaluation.protocols import protocol_for
from ..evaluation.scoring import in_scoring_order, score
from ..io.images import open_image
from ..modeling.structures import RawOutputs, Size
from ..modeling.tiling.detector import TiledDetector
from ..modeling.tiling.network import Network
from ..structures.detections import Detections
from .exported import ExportedNetwork

_PIXELS, _SCORE = 0.05, 1e-3
_OBJECTS_PER_PIXEL = {"sparse": 2e-5, "crowded": 2e-3}
_SEEDS = range(3)
_MOST_SCORED_IMAGES = 500


def check(exported: Network, reference: Network, size: Size, runtime: str) -> None:
    for kind, density in _OBJECTS_PER_PIXEL.items():
        # Rounding can tip one scene's choice of a query. A fault in the export shows in every scene.
        for seed in _SEEDS:
            tiles = make_scene(seed, *size, count=1 + int(density * size[0] * size[1])).image[None]
            expected = reference(tiles)  # First, so that a fault in the checkpoint is reported as that.
            if (problem := difference(exported(tiles), expected)) is None:
                break
        else:
            raise UserError(f"On a {kind} scene, {runtime} and PyTorch disagree, so nothing was written: {problem}.")


def difference(found: RawOutputs, expected: RawOutputs) -> str | None:
    """The first way in which two batches' detections differ by more than rounding, in words."""
    for name in ("num_windows", "num_queries"):
        if (own := getattr(found, name).tolist()) != (other := getattr(expected, name).tolist()):
            return f"{name} is {own} and {other}"
    if not found.cutoff.allclose(expected.cutoff, atol=_SCORE):
        return f"cutoff is {found.cutoff.tolist()} and {expected.cutoff.tolist()}"
    for image in range(len(expected.scores)):
        if unmatched := _unmatched(found, expected, image) + _unmatched(expected, found, image):
            return f"{unmatched} detections have no equal within {_PIXELS} px and a score of {_SCORE}"
    return None


def _unmatched(some: RawOutputs, others: RawOutputs, image: int) -> int:
    """Counts the detections that `others` lacks, in any order. Those tied with the lowest score may be missing."""
    scores = some.scores[image]
    lowest = scores.where(scores > 0, np.inf).min()
    close = ((some.boxes[image, :, None] - others.boxes[image]).abs() <= _PIXELS).all(2)
    close &= (scores[:, None] - others.scores[image]).abs() <= _SCORE
    close &= some.classes[image, :, None] == others.classes[image]
    return int((~close.any(1) & ~(scores <= lowest * (1 + _SCORE))).sum())


def average_precision(network: ExportedNetwork, split: Split) -> tuple[int, dict[str, float]]:
    """The number of images scored, and their metrics under the protocol that training uses for own data."""
    records = in_scoring_order(spread_over(split.records, _MOST_SCORED_IMAGES))
    images = (open_image(record["file_name"], network.preprocessing) for record in records)
    outputs = tqdm(TiledDetector(network, network.preprocessing)(images), total=len(records), leave=False, disable=None)
    found = Detections.join([Detections.from_instances(output["instances"], i) for i, output in enumerate(outputs)])
    found.classes = np.array(network.classes.labels_in(split.classes))[found.classes]
    return len(records), score(records, found, split.classes.names, protocol_for(records)).metrics
