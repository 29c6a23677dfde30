"""From a dataset dict to the model's input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances

from ..io.bands import AS_IT_IS, BandSelection
from ..io.images import Pixels, open_image, whole
from ..io.zooming import Zoomed
from ..modeling.density_targets import DENSITY_TARGETS
from .datasets.parts import open_record
from .datasets.records import Record, box_array, objects_of
from .transforms.crops import ObjectCrop
from .transforms.step import Step

_SMALLEST_SIDE = 1 - 1e-3  # One pixel, less what rounding takes.
_MOST_CACHED_PIXELS = 64e6  # Of a larger raster, a crop reads only its own part.


@dataclass
class Sample:
    image: Any  # (height, width, 3) RGB in uint8: an array or, before it is augmented, perhaps a raster
    boxes: np.ndarray  # (N, 4) corners in pixels
    classes: np.ndarray  # (N,)

    def clipped(self) -> "Sample":
        """With its boxes cut to the image, and without those that are then under a pixel."""
        boxes = self.boxes.clip(0, self.image.shape[1::-1] * 2)
        keep = (boxes[:, 2:] - boxes[:, :2]).min(1) >= _SMALLEST_SIDE
        return Sample(self.image, boxes[keep], self.classes[keep])

    def zoomed(self, zoom: float | np.ndarray) -> "Sample":
        if (image := Zoomed(self.image, zoom)).shape == self.image.shape:
            return self
        return Sample(image, self.boxes * np.tile(image.zoom, 2), self.classes)

    def as_input(self) -> dict[str, Any]:
        boxes, classes = Boxes(torch.from_numpy(self.boxes)), torch.from_numpy(self.classes)
        return {
            "image": torch.from_numpy(self.image.copy()).permute(2, 0, 1),
            "instances": Instances(self.image.shape[:2], gt_boxes=boxes, gt_classes=classes),
        }


class TrainingMapper:
    """Reads and augments an image, and adds its density target.

    Args:
        augmentations: Detectron2's or ours. Besides `image` and `boxes`, their `get_transform` can ask for `step`.
        absolute_density: as DeFE's `absolute`.
        cached_images: this many decoded images stay in memory.
    """

    def __init__(
        self,
        *,
        augmentations: Sequence[T.Augmentation],
        band_selection: BandSelection = AS_IT_IS,
        absolute_density: bool = False,
        cached_images: int = 0,
    ) -> None:
        self.band_selection = band_selection
        self.density_target = DENSITY_TARGETS[absolute_density]
        self.cached_images = cached_images
        self.augmentations = T.AugmentationList(list(augmentations))
        self.crop = next((first for first in augmentations[:1] if isinstance(first, ObjectCrop)), None)

    def __call__(self, record: Record, step: Step | None = None) -> dict[str, Any]:
        """Detectron2's loaders know no step, so with them strong augmentation never ends and mixes no other image."""
        return self.map(record, step or Step(0, 0.5, lambda: record))

    def map(self, record: Record, step: Step) -> dict[str, Any]:
        return self.as_input(self.augment(record, step))

    def augment(self, record: Record, step: Step) -> Sample:
        return self.transform(self.read(record), step, record["file_name"])

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_read_cached"}

    @cached_property
    def _read_cached(self) -> Callable[[str], Pixels]:
        return lru_cache(self.cached_images)(partial(_to_keep, band_selection=self.band_selection))

    def read(self, record: Record) -> Sample:
        image = self._read_cached(record["file_name"]) if self.cached_images else None
        return read_sample(record, self.band_selection, image)

    def transform(self, sample: Sample, step: Step, name: str) -> Sample:
        inputs = T.AugInput(np.zeros((0, 0), np.uint8), boxes=sample.boxes)
        # Of a raster, a crop reads only its own part. AugInput's constructor would refuse one.
        inputs.image = sample.image if self.crop else whole(sample.image, name)
        inputs.step = step
        self.augmentations(inputs)
        return Sample(inputs.image, inputs.boxes, sample.classes).clipped()

    def as_input(self, sample: Sample) -> dict[str, Any]:
        item = sample.as_input()
        return item | {"density": self.density_target(item["instances"].gt_boxes.tensor, sample.image.shape[:2])}


def _to_keep(path: str, band_selection: BandSelection) -> Pixels:
    image = open_image(path, band_selection)
    return whole(image, path) if image.shape[0] * image.shape[1] <= _MOST_CACHED_PIXELS else image


def read_sample(record: Record, band_selection: BandSelection = AS_IT_IS, image: "Pixels | None" = None) -> Sample:
    """The image, unless it is given, with the objects to train on."""
    objects = objects_of(record)
    boxes = box_array(objects)
    boxes[:, 2:] += boxes[:, :2]
    classes = np.array([item["category_id"] for item in objects], dtype=np.int64)
    return Sample(open_record(record, band_selection, image), boxes, classes).clipped()
