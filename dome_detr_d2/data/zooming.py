"""Training crops at varied scales: near the usual one for the detector, and far from it for the density pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T

from ..io.bands import AS_IT_IS, BandSelection
from ..io.zooming import zoom_of_file
from ..modeling.density_pass import SIZES
from .datasets.records import Record
from .mapper import Sample, TrainingMapper
from .patchwork import patchwork
from .transforms.step import Step

_COMMON = (-1.0, 1.0)  # Octaves from a class's usual size, within which an object is learnt as it is.
_ZOOMED_SHARE = 0.7  # The others keep the file's own pixels, as prediction mostly does.
_MOST_BLUR = 2.0  # As in an image that prediction has enlarged by this factor.
_BLURRED_SHARE, _BLURRED_SCANS = 0.15, 0.4  # The pass must not take blur for a sign of size.


class ZoomingMapper(TrainingMapper):
    """Zooms each image before it is augmented, and adds a second crop, `scan`, for the density pass.

    Args:
        resolution: in metres a pixel. Images that state theirs are brought to it.
        object_sizes: each class's usual size in pixels, at that resolution. Without them there is no other zoom.
        jitter: the detector's crops are up to this factor larger or smaller.
        patchwork: the share of the crops that are made of patches. The first augmentation must be an `ObjectCrop`.
    """

    def __init__(
        self,
        *,
        augmentations: Sequence[T.Augmentation],
        resolution: float | None,
        object_sizes: Sequence[float] | None,
        jitter: float,
        patchwork: float,
        band_selection: BandSelection = AS_IT_IS,
        absolute_density: bool = False,
        cached_images: int = 0,
    ) -> None:
        super().__init__(
            augmentations=augmentations,
            band_selection=band_selection,
            absolute_density=absolute_density,
            cached_images=cached_images,
        )
        self.resolution = resolution
        self.object_sizes = None if object_sizes is None else np.array(object_sizes, float)
        self.jitter = np.log2(jitter)
        self.patchwork = patchwork
        self._zooms: dict[str, np.ndarray] = {}

    def map(self, record: Record, step: Step) -> dict[str, Any]:
        own = self.read(record)

        def crop(zoom: Callable[[Sample], Sample]) -> Sample:
            def patch() -> Sample:
                other = step.draw_record()
                return zoom(own if _is_same(other, record) else self.read(other))

            if self.crop is not None and np.random.rand() < self.patchwork:
                return self.transform(patchwork(zoom(own), patch, self.crop.size), step, record["file_name"])
            return self.transform(zoom(own), step, record["file_name"])

        if self.object_sizes is None:
            return self.as_input(crop(lambda sample: sample))
        item, scan = self.as_input(crop(self._for_detector)), crop(self._for_density_pass)
        item["scan"] = replace(scan, classes=np.zeros(len(scan.boxes), np.int64)).as_input()
        item["scan"]["instances"].gt_sizes = torch.from_numpy(scan.classes).float()
        return item

    def read(self, record: Record) -> Sample:
        if (name := record["file_name"]) not in self._zooms:
            self._zooms[name] = zoom_of_file(self.resolution, name)
        return super().read(record).zoomed(self._zooms[name])

    def _for_detector(self, sample: Sample) -> Sample:
        octaves = _perhaps(_ZOOMED_SHARE, -self.jitter, self.jitter) - _one_of(self._sizes(sample))
        return _zoomed(sample, octaves, _BLURRED_SHARE)

    def _for_density_pass(self, sample: Sample) -> Sample:
        """Its `classes` hold the objects' sizes, which a crop that cuts a box would lose."""
        sizes = self._sizes(sample)
        octaves = _perhaps(_ZOOMED_SHARE, *np.subtract(SIZES, _one_of(sizes)))
        return replace(_zoomed(sample, octaves, _BLURRED_SCANS), classes=sizes + octaves)

    def _sizes(self, sample: Sample) -> np.ndarray:
        assert self.object_sizes is not None
        return true_sizes(sample, self.object_sizes)


def true_sizes(sample: Sample, object_sizes: np.ndarray) -> np.ndarray:
    """By how many octaves each object must shrink to be of a size that is common in its class."""
    sides = sample.boxes[:, 2:] - sample.boxes[:, :2]
    octaves = np.log2(np.sqrt(sides.prod(1)) / object_sizes[sample.classes])
    return octaves - octaves.clip(*_COMMON)


def _is_same(a: Record, b: Record) -> bool:
    return all(a.get(key) == b.get(key) for key in ("file_name", "image_id"))


def _one_of(sizes: np.ndarray) -> float:
    return np.random.choice(sizes) if len(sizes) else 0.0


def _perhaps(probability: float, low: float, high: float) -> float:
    return np.random.uniform(low, high) if np.random.rand() < probability else 0.0


def _zoomed(sample: Sample, octaves: float, blurred_share: float) -> Sample:
    blur = 1 + _perhaps(blurred_share, 0, _MOST_BLUR - 1)
    return sample.zoomed(2**octaves / blur).zoomed(blur)
