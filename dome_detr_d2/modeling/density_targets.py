"""Ground-truth density maps for DeFE: the paper's (section 3.2), and an absolute one like CenterNet's heatmap."""

from itertools import product

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from ..ops.boxes import box_xyxy_to_cxcywh

_SIGMA_PER_SIDE = 1.2
_BLOCK = 160
_PEAK_SIGMA_PER_SIDE, _LEAST_SIGMA = 0.3, 3.0


def density_target(corners: Tensor, image_size: tuple[int, int]) -> Tensor:
    """One Gaussian of unit mass for each box (N, 4) in pixels, summed and divided by the maximum: (height, width)."""
    density = torch.zeros(image_size)
    if len(corners) == 0:
        return density
    x0, y0, x1, y1 = corners.numpy().T
    rows, columns = _Gaussians1D(y0, y1, image_size[0]), _Gaussians1D(x0, x1, image_size[1])
    # Gaussians are separable, so a block of the map is one matrix product, over the few objects that reach it.
    for (down, reach_down), (across, reach_across) in product(rows.blocks(), columns.blocks()):
        near = np.flatnonzero(reach_down & reach_across)
        density[down, across] = rows.within(down, near).T @ columns.within(across, near)
    return density.div_(density.max().clamp(min=1e-30))


def peak_target(corners: Tensor, image_size: tuple[int, int]) -> Tensor:
    """Gaussians that all peak at 1, summed and cut off at 1. Gaussians of unit mass are faint on large objects."""
    centres, sides = box_xyxy_to_cxcywh(corners).T[..., None].split(2)
    sigmas = (_PEAK_SIGMA_PER_SIDE * sides).clamp(min=_LEAST_SIGMA)
    columns, rows = (
        torch.exp(-0.5 * ((torch.arange(length) + 0.5 - centre) / sigma).square().clamp(max=60))  # Denormals are slow.
        for length, centre, sigma in zip(image_size[::-1], centres, sigmas, strict=True)
    )
    return (rows.T @ columns).clamp(max=1)


class _Gaussians1D:
    """The Gaussians along one axis, cut off near 3 sigma and normalised before the image crops them."""

    def __init__(self, low: np.ndarray, high: np.ndarray, length: int) -> None:
        self.length = length
        self.centres = np.floor((low + high) / 2).clip(0, length - 1).astype(int)
        # Boxes share few whole-pixel sides, so each distinct kernel is computed once and then shifted into place.
        sides, self.kernel_of = np.unique(np.floor(high - low).clip(min=1), return_inverse=True)
        sigma = _SIGMA_PER_SIDE * sides.astype(float)[:, None]
        radius = np.ceil(np.floor(6 * sigma) / 2)
        self.radii, self.middle = radius[self.kernel_of, 0], int(radius.max()) + _BLOCK
        offsets = np.arange(-self.middle, self.middle + 1)
        kernels = np.exp(-0.5 * np.minimum(np.abs(offsets) / sigma, 9) ** 2) * (np.abs(offsets) <= radius)
        self.windows = sliding_window_view((kernels / kernels.sum(1, keepdims=True)).astype(np.float32), _BLOCK, 1)

    def blocks(self) -> list[tuple[slice, np.ndarray]]:
        """Each block's pixels, and which Gaussians reach them."""
        spans = [slice(start, min(start + _BLOCK, self.length)) for start in range(0, self.length, _BLOCK)]
        return [(s, (self.centres + self.radii >= s.start) & (self.centres - self.radii < s.stop)) for s in spans]

    def within(self, span: slice, chosen: np.ndarray) -> Tensor:
        starts = self.middle + span.start - self.centres[chosen]
        return torch.from_numpy(self.windows[self.kernel_of[chosen], starts, : span.stop - span.start])


DENSITY_TARGETS = {False: density_target, True: peak_target}  # By DeFE's `absolute`.
