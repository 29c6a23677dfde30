"""Says so when a model has learnt its training images by heart."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..data.datasets.records import Record, make_annotation, objects_of
from ..data.datasets.statistics import spread_over
from ..data.mapper import Sample, read_sample
from ..data.transforms.crops import PaddedCrop
from ..errors import UnreadableImage
from ..evaluation.protocols import protocol_for
from ..evaluation.scoring import score
from ..io.georeference import ground_resolution
from ..modeling import DomeDETR
from ..modeling.tiling.detector import TiledDetector
from ..modeling.tiling.network import TorchNetwork
from ..modeling.tiling.views import Source
from ..structures.classes import Classes
from ..structures.detections import Detections

logger = logging.getLogger(__name__)

_FEWEST_SIGHTINGS = 20  # Of an object, before which nothing is learnt by heart.
_OBJECTS_PER_CROP, _FEW_OBJECTS = 3, 1000
_IMAGES, _LONGEST_SIDE = 40, 1500
_WORRYING_GAP = 20.0  # In AP50.
_ADVICE = "More labelled images will gain more than more steps."


def warn_of_overfitting(
    model: DomeDETR, records: Sequence[Record], classes: Classes, crops: int, validation_ap50: float | None
) -> None:
    """After a run on so many `crops` of the training `records`. `model` must be in evaluation mode."""
    objects = sum(len(objects_of(record)) for record in records)
    if not 0 < _FEWEST_SIGHTINGS * objects <= _OBJECTS_PER_CROP * crops:
        return
    if validation_ap50 is None:
        if objects < _FEW_OBJECTS:
            logger.warning(f"{objects} objects are easily learnt by heart, and no validation shows whether. {_ADVICE}")
    elif validation_ap50 < 100 - _WORRYING_GAP:
        own = training_ap50(model, records, classes)
        if own - validation_ap50 > _WORRYING_GAP:
            scores = f"{own:.0f} on a sample of the training images and {validation_ap50:.0f} on the validation images"
            logger.warning(f"The model overfits: its AP50 is {scores}. {_ADVICE}")


def training_ap50(model: DomeDETR, records: Sequence[Record], classes: Classes) -> float:
    detector = TiledDetector(TorchNetwork(model, "tf32"), model.preprocessing, model.exhaustive, model.scale)
    truth: list[Record] = []
    found = []
    for record in spread_over(list(filter(objects_of, records)), _IMAGES):
        with suppress(UnreadableImage):  # Training has named it.
            sample, name = _around_an_object(read_sample(record, model.preprocessing)), record["file_name"]
            (output,) = detector([Source(sample.image, name, ground_resolution(name))])
            found.append(Detections.from_instances(output["instances"], len(truth)))
            boxes = np.hstack([sample.boxes[:, :2], sample.boxes[:, 2:] - sample.boxes[:, :2]])
            annotations = list(map(make_annotation, boxes.tolist(), sample.classes.tolist()))
            height, width = sample.image.shape[:2]
            truth.append({"image_id": len(truth), "height": height, "width": width, "annotations": annotations})
    return 100 * score(truth, Detections.join(found), classes.names, protocol_for(truth)).metrics["AP50"]


def _around_an_object(sample: Sample) -> Sample:
    """A raster would take too long."""
    extent = np.array(sample.image.shape[1::-1])
    sides = np.minimum(extent, _LONGEST_SIDE)
    crop = PaddedCrop.within(extent, sample.boxes[:1, :2].sum(0) - sides / 2, sides)
    return Sample(crop.apply_image(sample.image), crop.apply_box(sample.boxes), sample.classes).clipped()
