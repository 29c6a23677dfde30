"""Compares an export with its checkpoint's network, and with the ground truth."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from tqdm import tqdm

from ..data.datasets.records import Split
from ..data.datasets.statistics import spread_over
from ..data.scenes import make_scene
from ..errors import UserError
from ..evaluation.protocols import protocol_for
from ..evaluation.scoring import in_scoring_order, score
from ..modeling.structures import RawOutputs, Size
from ..modeling.tiling.detector import TiledDetector
from ..modeling.tiling.network import Network, TorchNetwork, require_finite
from ..modeling.tiling.preprocessing import Preprocessing, as_size
from ..modeling.tiling.views import Source
from ..structures.detections import Detections
from .exported import ExportedNetwork
from .frames import BLANKS, Cut, Join, Plan
from .runtimes import open_session

if TYPE_CHECKING:
    from onnx import ModelProto

_PIXELS, _SCORE = 0.05, 1e-3
_OBJECTS_PER_PIXEL = {"sparse": 2e-5, "crowded": 2e-3}
_SEEDS = range(3)
_BEST = 20
_MOST_SCORED_IMAGES = 500


def check_tiles(exported: Network, reference: Network, size: Size, runtime: str) -> None:
    for kind, density in _OBJECTS_PER_PIXEL.items():
        # Rounding can tip one scene's choice of a query. A fault in the export shows in every scene.
        for seed in _SEEDS:
            tiles = make_scene(seed, *size, count=1 + int(density * size[0] * size[1])).image[None]
            expected = reference(tiles)  # First, so that a fault in the checkpoint is reported as that.
            if (problem := difference(exported(tiles), expected)) is None:
                break
        else:
            raise UserError(f"On a {kind} scene, {runtime} and PyTorch disagree, so nothing was written: {problem}.")


def check_frames(
    model: "ModelProto", reference: TorchNetwork, preprocessing: Preprocessing, threshold: float, runtime: str
) -> None:
    """The whole file, on four tiles. Rounding may tip one tile's queries, so a quarter of the best boxes may differ."""
    frame, found = run_on_a_frame(model, preprocessing, runtime)
    images, scanner = torch.from_numpy(frame), reference.scanner
    density = torch.from_numpy(scanner(frame[0])[:1]) if scanner and threshold else None
    plan = Plan(preprocessing, threshold)(images, density)
    pixels = Cut(preprocessing)(images, *plan[:2]).numpy()[BLANKS - 1 :]  # One blank, for its shapes.
    by_tile = [reference(tile[None]).padded(reference.query_budget) for tile in pixels]
    columns = [torch.cat([0 * blank] * BLANKS + others) for blank, *others in zip(*by_tile, strict=True)]
    expected = RawOutputs(*Join(preprocessing)(images, plan, columns))
    for some, others in [(expected, found), (found, expected)]:
        best = RawOutputs._make([*(column[:, :_BEST] for column in some[:3]), *some[3:]])
        if _unmatched(best, others, 0) > _BEST / 4:
            raise UserError(f"On a whole frame, {runtime} and PyTorch disagree, so nothing was written.")


def run_on_a_frame(
    model: "ModelProto", preprocessing: Preprocessing, runtime: str | None = None
) -> tuple[np.ndarray, RawOutputs]:
    """A frame of four tiles, and what the whole file gives for it."""
    height, width = (3 * side // 2 for side in as_size(preprocessing.tile or preprocessing.size))
    frame = make_scene(0, height, width, count=_BEST).image[None]
    outputs = open_session(model.SerializeToString(), runtime, "The export")(frame)
    return frame, require_finite(RawOutputs(*map(torch.tensor, outputs)), "The export")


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
    images = (Source.open(record["file_name"], network.preprocessing) for record in records)
    detector = TiledDetector(network, network.preprocessing)
    outputs = tqdm(detector(images), total=len(records), leave=False, disable=None)
    found = Detections.join([Detections.from_instances(output["instances"], i) for i, output in enumerate(outputs)])
    found.classes = np.array(network.classes.labels_in(split.classes))[found.classes]
    return len(records), score(records, found, split.classes.names, protocol_for(records)).metrics
