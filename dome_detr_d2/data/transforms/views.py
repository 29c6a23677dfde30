"""The paper's augmentation. Zoom-out, crop and resize make one view, so each image is resampled only once."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from detectron2.data import transforms as T
from PIL import Image
from scipy.spatial.transform import Rotation

from .step import Step

_LUMA = np.array([0.299, 0.587, 0.114])
_CROP_OVERLAPS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, None)  # As in SSD. None leaves the image whole.
_CROP_TRIALS = 40


@dataclass
class ColourChange:
    """Brightness, saturation, hue and channel order in `matrix`, and contrast about the mean grey."""

    matrix: np.ndarray
    contrast: float

    @classmethod
    def draw(cls) -> "ColourChange":
        """Each change has a probability of one half, with the ranges of torchvision's RandomPhotometricDistort."""
        brightness, contrast, saturation, hue = np.where(
            np.random.rand(4) < 0.5, np.random.uniform([0.875, 0.5, 0.5, -0.05], [1.125, 1.5, 1.5, 0.05]), [1, 1, 1, 0]
        )
        turn_about_grey = Rotation.from_rotvec(np.full(3, 2 * np.pi * hue / np.sqrt(3))).as_matrix()
        matrix = brightness * turn_about_grey @ (saturation * np.eye(3) + (1 - saturation) * _LUMA)
        return cls(matrix[np.random.permutation(3)] if np.random.rand() < 0.5 else matrix, contrast)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        grey = _LUMA @ self.matrix @ cv2.mean(image)[:3]
        return cv2.transform(image, np.column_stack([self.contrast * self.matrix, [(1 - self.contrast) * grey] * 3]))


class ViewTransform(T.Transform):
    """Stretches the rectangle `view` (corners in pixels) to a square. It is black where the view passes the image."""

    def __init__(self, view: np.ndarray, side: int, colours: ColourChange | None = None) -> None:
        self.origin, self.scale = view[:2], side / (view[2:] - view[:2])
        self.side = side
        self.colours = colours

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        extent = np.array([[0, 0], img.shape[1::-1]])
        shown = self.apply_coords(extent).round().clip(0, self.side).astype(int)
        (x0, y0), (x1, y1) = shown
        canvas = np.zeros((self.side, self.side, 3), np.uint8)
        if x1 > x0 and y1 > y0:
            source = (shown / self.scale + self.origin).clip(*extent).ravel().tolist()
            part = np.asarray(Image.fromarray(img).resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR, tuple(source)))
            canvas[y0:y1, x0:x1] = self.colours(part) if self.colours else part
        return canvas

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return (coords - self.origin) * self.scale

    def apply_box(self, box: np.ndarray) -> np.ndarray:
        """Boxes whose centre is out of view come out empty."""
        moved = self.apply_coords(box.reshape(-1, 2, 2))
        in_view = ((moved.mean(1) > 0) & (moved.mean(1) < self.side)).all(1)
        return moved.reshape(-1, 4) * in_view[:, None]


class RandomView(T.Augmentation):
    """Stretches the image to a square of `size`.

    For the first `strong_share` of the run it also changes colours, zooms out up to 4 times (p 0.5), crops (p 0.8),
    and multiplies the side by one of `strong_scales`, the same for a whole batch.
    """

    def __init__(self, *, size: int, strong_scales: Sequence[float], strong_share: float) -> None:
        super().__init__()
        self._init(locals())

    def get_transform(self, image: np.ndarray, boxes: np.ndarray, step: Step) -> T.Transform:
        view = np.array([0.0, 0.0, image.shape[1], image.shape[0]])
        if step.progress >= self.strong_share:
            return ViewTransform(view, self.size)
        if np.random.rand() < 0.5:
            view = _place(view, view[2:] * np.random.uniform(1, 4))
        if np.random.rand() < 0.8:
            view = _iou_crop(view, boxes)
        scale = self.strong_scales[int(step.batch_draw * len(self.strong_scales))]
        return ViewTransform(view, round(scale * self.size), ColourChange.draw())


def _place(view: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Rectangles of `sizes` (..., 2) at random places: within `view` if they are smaller, and around it if larger."""
    low = view[:2] + np.random.rand(*sizes.shape) * (view[2:] - view[:2] - sizes)
    return np.concatenate([low, low + sizes], axis=-1)


def _iou_crop(view: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """A part of `view` that holds the centre of some box, and whose IoU with that box reaches a random minimum."""
    centres, areas = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).prod(1)
    while len(boxes) and (least := _CROP_OVERLAPS[np.random.randint(len(_CROP_OVERLAPS))]) is not None:
        sizes = (view[2:] - view[:2]) * np.random.uniform(0.3, 1, (_CROP_TRIALS, 2))
        # No box can reach an IoU above its share of the crop, which rules out most trials at once for tiny objects.
        possible = (sizes.max(1) <= 2 * sizes.min(1)) & (areas.max() >= least * sizes.prod(1))
        for crop in _place(view, sizes[possible]):
            inside = ((crop[:2] < centres) & (centres < crop[2:])).all(1)
            shared = (np.minimum(boxes[inside, 2:], crop[2:]) - np.maximum(boxes[inside, :2], crop[:2])).prod(1)
            if (shared >= least * (areas[inside] + (crop[2:] - crop[:2]).prod() - shared)).any():
                return crop
    return view
