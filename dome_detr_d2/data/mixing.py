"""Mosaic and MixUp, which the paper adds for VisDrone."""

from collections.abc import Sequence

import cv2
import numpy as np
from detectron2.data import transforms as T

from ..io.bands import AS_IT_IS, BandSelection
from .datasets.records import Record
from .mapper import Sample, TrainingMapper
from .transforms.crops import PaddedCrop
from .transforms.step import Step


class MixingMapper(TrainingMapper):
    """Mixes augmented images for the first `strong_share` of the run. The augmentations must give them one size.

    Args:
        mosaic, mixup: the probability of each.
    """

    def __init__(
        self,
        *,
        augmentations: Sequence[T.Augmentation],
        mosaic: float,
        mixup: float,
        strong_share: float,
        band_selection: BandSelection = AS_IT_IS,
        absolute_density: bool = False,
    ) -> None:
        super().__init__(augmentations=augmentations, band_selection=band_selection, absolute_density=absolute_density)
        self.mosaic = mosaic
        self.mixup = mixup
        self.strong_share = strong_share

    def augment(self, record: Record, step: Step) -> Sample:
        if step.progress >= self.strong_share:
            return super().augment(record, step)
        sample = self._maybe_mosaic(record, step)
        if np.random.rand() < self.mixup:
            sample = mixup(sample, self._maybe_mosaic(step.draw_record(), step), np.random.beta(1.5, 1.5))
        return sample

    def _maybe_mosaic(self, record: Record, step: Step) -> Sample:
        augment = super().augment
        if np.random.rand() >= self.mosaic:
            return augment(record, step)
        records = [record, *(step.draw_record() for _ in range(3))]
        return mosaic([augment(record, step) for record in records], np.random.uniform(0.25, 0.75, 2))


def mosaic(samples: list[Sample], centre: np.ndarray) -> Sample:
    """One quadrant around `centre` (x, y as shares) for each of four samples, cut from it at random.

    Cutting, not shrinking, keeps tiny objects at the size at which they will be evaluated.
    """
    image = np.empty_like(samples[0].image)
    height, width = image.shape[:2]
    x, y = (centre * (width, height)).astype(int)
    quadrants = [(0, 0, x, y), (x, 0, width - x, y), (0, y, x, height - y), (x, y, width - x, height - y)]
    boxes = []
    for sample, (left, top, w, h) in zip(samples, quadrants, strict=True):
        crop = PaddedCrop(np.random.randint(width - w + 1), np.random.randint(height - h + 1), w, h)
        image[top : top + h, left : left + w] = crop.apply_image(sample.image)
        boxes.append(crop.apply_box(sample.boxes) + np.array([left, top, left, top]))
    return Sample(image, np.concatenate(boxes), np.concatenate([sample.classes for sample in samples])).clipped()


def mixup(a: Sample, b: Sample, share: float) -> Sample:
    image = cv2.addWeighted(a.image, share, b.image, 1 - share, 0)
    return Sample(image, np.concatenate([a.boxes, b.boxes]), np.concatenate([a.classes, b.classes]))
