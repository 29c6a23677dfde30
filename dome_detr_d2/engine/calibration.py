"""Chooses the density pass's threshold and tolerance on validation images."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from detectron2.utils import comm

from ..data.datasets.records import Record, objects_of
from ..data.mapper import read_sample
from ..data.zooming import true_sizes
from ..errors import UnreadableImage
from ..io.zooming import zoom_of_file
from ..modeling import DomeDETR
from ..modeling.density_pass import LEAST_TOLERANCE
from ..modeling.tiling.network import TorchNetwork
from ..modeling.tiling.planning import cells_of
from ..modeling.tiling.scales import typical_size

logger = logging.getLogger(__name__)

# The threshold is this margin times the peak that all but this share of a class's objects reach.
_MISSED_SHARE, _MARGIN = 0.05, 0.5
_ZOOMED_IN_ERROR = 0.05
_FEWEST_OBJECTS = 50
_THRESHOLDS = (0.01, 0.15)  # Below these the pass has missed too many objects to be trusted.


def calibrate(
    model: DomeDETR, records: Sequence[Record], trained_on: Sequence[Record], object_sizes: Sequence[float] | None
) -> None:
    """Sets both on every rank, from the validation `records`."""
    if model.density_pass is None or (scan := TorchNetwork(model, "tf32").scanner) is None:
        return
    peaks, errors = [], []
    for record in records[comm.get_rank() :: comm.get_world_size()]:
        with suppress(UnreadableImage):  # The evaluation names it.
            sample = read_sample(record, model.preprocessing)
            sample = sample.zoomed(zoom_of_file(model.preprocessing.resolution, record["file_name"]))
            density, sizes = scan(sample.image)
            peaks += [(k, density[cells_of(box)].max()) for k, box in zip(sample.classes, sample.boxes, strict=True)]
            if object_sizes and 2 * np.count_nonzero(true_sizes(sample, np.array(object_sizes))) <= len(sample.boxes):
                errors.append(typical_size(density, sizes) or 0.0)
    if model.density_pass.size_head is not None:
        model.density_pass.size_head.tolerance.fill_(choose_tolerance(np.concatenate(comm.all_gather(errors))))
    classes, scores = np.array([peak for own in comm.all_gather(peaks) for peak in own]).reshape(-1, 2).T
    known = {item["category_id"] for record in trained_on for item in objects_of(record)}
    model.density_pass.threshold.fill_(choose_threshold(scores, classes, known))


def choose_tolerance(errors: np.ndarray) -> float:
    """From the sizes that the pass gives images that need no zoom. Nearly all of those must keep their pixels."""
    tolerance = float(np.quantile(np.abs(errors), 1 - _ZOOMED_IN_ERROR, method="lower")) if len(errors) else 0
    if not tolerance > LEAST_TOLERANCE:
        return LEAST_TOLERANCE
    logger.info(
        f"The density pass misjudges sizes, so images within {2**tolerance:.2f} times the scale are not zoomed."
    )
    return tolerance


def choose_threshold(scores: np.ndarray, classes: np.ndarray, known: set[int]) -> float:
    """From the density's peak on each object. Every `known` class keeps its recall. 0 looks everywhere."""
    if len(scores) < _FEWEST_OBJECTS:
        logger.info(f"The model will look everywhere: its density pass needs {_FEWEST_OBJECTS} validation objects.")
        return 0.0
    if unseen := known - set(classes.tolist()):
        logger.info(f"The model will look everywhere: {len(unseen)} of its classes have no validation objects.")
        return 0.0
    by_class = [np.quantile(scores[classes == k], _MISSED_SHARE, method="lower") for k in np.unique(classes)]
    if not (threshold := _MARGIN * float(np.min(by_class))) >= _THRESHOLDS[0]:
        logger.info("The model will look everywhere: its density pass misses too many validation objects.")
        return 0.0
    logger.info(f"The density pass's threshold is {(threshold := min(threshold, _THRESHOLDS[1])):.3f}.")
    return threshold
