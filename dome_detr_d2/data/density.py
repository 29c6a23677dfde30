"""The target density map of section 3.2."""

import torch
from torch import Tensor

_SIGMA_PER_SIDE = 1.2


def density_target(corners: Tensor, image_size: tuple[int, int]) -> Tensor:
    """One Gaussian of unit mass for each box (N, 4) in pixels, summed and divided by the maximum: (height, width)."""
    centres = ((corners[:, :2] + corners[:, 2:]) / 2).floor()
    sides = (corners[:, 2:] - corners[:, :2]).floor().clamp(min=1)
    rows = _profiles(centres[:, 1], sides[:, 1], image_size[0])
    columns = _profiles(centres[:, 0], sides[:, 0], image_size[1])
    density = rows.T @ columns  # Gaussians are separable.
    return density / density.max().clamp(min=1e-30)


def _profiles(centres: Tensor, sides: Tensor, length: int) -> Tensor:
    """(N, length): each Gaussian along one axis, cut off near 3 sigma and normalised before the image crops it."""
    if len(centres) == 0:
        return torch.zeros(0, length)
    # Boxes share few whole-pixel sides, so each distinct kernel is computed once and then shifted into place.
    sides, kernel_of = sides.unique(return_inverse=True)
    sigma = _SIGMA_PER_SIDE * sides.double()[:, None]
    radius = ((6 * sigma).floor() / 2).ceil()
    reach = max(int(radius.max()), length)
    offsets = torch.arange(-reach, reach + 1)
    kernels = torch.exp(-0.5 * (offsets / sigma) ** 2) * (offsets.abs() <= radius)
    kernels = (kernels / kernels.sum(1, keepdim=True)).float()
    return kernels.unfold(1, length, 1)[kernel_of, reach - centres.long().clamp(0, length - 1)]
