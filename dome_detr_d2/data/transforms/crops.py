"""Training crops at the image's own resolution."""

import math

import numpy as np
from detectron2.data import transforms as T

from ...io.zooming import Readable, Zoomed

_LEAST_VISIBLE = 0.25


class PaddedCrop(T.CropTransform):
    """A crop that is black where it passes the image's right or bottom edge."""

    @classmethod
    def within(cls, extent: np.ndarray, origin: np.ndarray, sides: np.ndarray) -> "PaddedCrop":
        """Moved from `origin` into an image of `extent`, as far as it fits. All three are (x, y)."""
        return cls(*origin.clip(0, np.maximum(extent - sides, 0)).round().astype(int), *sides)

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        crop = np.asarray(super().apply_image(img))
        missing = self.h - crop.shape[0], self.w - crop.shape[1]
        return np.pad(crop, [(0, missing[0]), (0, missing[1]), (0, 0)]) if any(missing) else crop

    def apply_box(self, box: np.ndarray) -> np.ndarray:
        """Boxes of which only a sliver is left come out empty."""
        moved = super().apply_box(box)
        clipped = moved.clip(0, [self.w, self.h] * 2)
        # An object larger than the crop is measured by the most of it that a crop could show.
        most = np.minimum(moved[:, 2:] - moved[:, :2], [self.w, self.h]).prod(1)
        return clipped * ((clipped[:, 2:] - clipped[:, :2]).prod(1) >= _LEAST_VISIBLE * most)[:, None]


class ObjectCrop(T.Augmentation):
    """A square crop of `size` px. With probability `around_objects` it holds a random object's centre.

    Tiny objects cover so little of an image that most crops placed at random would show only background. The
    others are the most detailed of `tries` random crops: false detections come from clutter, not from empty ground.
    """

    def __init__(self, *, size: int, around_objects: float, tries: int = 1) -> None:
        super().__init__()
        self._init(locals())

    def get_transform(self, image: np.ndarray, boxes: np.ndarray) -> T.Transform:
        extent = np.array(image.shape[1::-1])
        if (extent <= self.size).all():
            return self._over(0 * extent, extent)
        if len(boxes) and np.random.rand() < self.around_objects:
            return self._over(boxes[np.random.randint(len(boxes))].reshape(2, 2).mean(0), extent)
        crops = [self._over(np.random.rand(2) * extent, extent) for _ in range(max(self.tries, 1))]
        return crops[0] if len(crops) == 1 else max(crops, key=lambda crop: _detail(image, crop))

    def _over(self, point: np.ndarray, extent: np.ndarray) -> PaddedCrop:
        return PaddedCrop.within(extent, point - np.random.rand(2) * self.size, np.full(2, self.size))


def _detail(image: Readable, crop: PaddedCrop) -> float:
    corners, step = np.array([[crop.x0, crop.y0], [crop.x0 + crop.w, crop.y0 + crop.h]], float), 4.0
    while isinstance(image, Zoomed):  # Resampling would take longer than all the rest.
        corners, step, image = corners / image.zoom, step / image.zoom.max(), image.source
    (x0, y0), (x1, y1) = corners.astype(int)
    sparse = np.asarray(image[y0:y1, x0:x1])[:: math.ceil(step), :: math.ceil(step)]
    return float(np.abs(np.diff(sparse.astype(np.int16), axis=0)).sum())
