"""Detections as columns: the one form that they have inside the package. Users get `Instances`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from detectron2.structures import Boxes, Instances


@dataclass
class BoxTable:
    """`boxes` are (x, y, w, h) in pixels. `images` and `classes` are indices, and an image may be a tile."""

    images: np.ndarray
    classes: np.ndarray
    boxes: np.ndarray

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    @property
    def corners(self) -> np.ndarray:
        return np.hstack([self.boxes[:, :2], self.boxes[:, :2] + self.boxes[:, 2:]])

    def by_image(self, num_images: int) -> list[Self]:
        """Each image's rows, in their order."""
        order = np.argsort(self.images, kind="stable")
        ends = np.searchsorted(self.images[order], np.arange(1, num_images))
        return [self[rows] for rows in np.split(order, ends)]


@dataclass
class Detections(BoxTable):
    scores: np.ndarray

    @classmethod
    def from_corners(cls, images: np.ndarray, classes: np.ndarray, corners: np.ndarray, scores: np.ndarray) -> Self:
        corners = corners.astype(float)  # In which the sides of float32 corners are exact.
        return cls(images, classes, np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]), scores)

    @classmethod
    def from_instances(cls, instances: Instances, image: int) -> Self:
        """Rounded as results files are written, so that scoring such a file gives the same figures."""
        corners = instances.pred_boxes.tensor.double().numpy(force=True).round(3)
        scores, classes = instances.scores.double().numpy(force=True).round(6), instances.pred_classes.numpy(force=True)
        found = cls.from_corners(np.full(len(scores), image), classes.copy(), corners, scores)
        found.boxes = found.boxes.round(3)
        return found

    def to_instances(self, image_size: tuple[int, int]) -> Instances:
        corners, scores, classes = map(torch.from_numpy, (self.corners, self.scores, self.classes))
        return Instances(image_size, pred_boxes=Boxes(corners), scores=scores.float(), pred_classes=classes)

    @classmethod
    def join(cls, parts: Sequence["Detections"]) -> "Detections":
        none = cls(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 4)), np.zeros(0))
        return cls(**{name: np.concatenate([vars(part)[name] for part in (none, *parts)]) for name in vars(none)})
