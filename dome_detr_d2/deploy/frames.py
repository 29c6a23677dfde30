"""The steps around the tile network that let an export take a whole frame, as modules that can be traced.

Packing patches into tiles is sequential work on lists, so an export lays a grid instead and skips its empty tiles.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..modeling import DensityPass
from ..modeling.density_pass import CELL
from ..modeling.tiling.joining import Sightings
from ..modeling.tiling.planning import FRINGE
from ..modeling.tiling.preprocessing import Preprocessing, as_size
from ..ops.indexing import compact

BLANKS = 2  # Every list of tiles starts with this many that show nothing, so that no step meets an empty tensor.


class Scan(nn.Module):
    def __init__(self, density_pass: DensityPass) -> None:
        super().__init__()
        self.density_pass = density_pass

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """The density, and the sizes if it tells them. `images` are (B, height, width, 3) in uint8, here and below."""
        maps = self.density_pass.maps(images.float().permute(0, 3, 1, 2))
        return maps if self.density_pass.size_head else maps[:1]


class Plan(nn.Module):
    """`Tiling.of`, less the tiles whose cores hold no part of a place that reaches the `threshold`."""

    def __init__(self, preprocessing: Preprocessing, threshold: float) -> None:
        super().__init__()
        self.preprocessing = preprocessing
        self.threshold = threshold

    def forward(self, images: Tensor, density: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each tile's image (T,), corners (T, 4) and core (T, 4), and the tiles (T, 4) after it that touch it."""
        rows, columns = map(self._spans, images.shape[1:3], as_size(self.preprocessing.tile))
        wanted = torch.ones(images.shape[0], rows.shape[0], columns.shape[0], dtype=torch.int64)
        if density is not None:
            # Not >=, so that NaN is looked at.
            wanted *= _holds(~(density < self.threshold), rows[:, :2], columns[:, :2])
            wanted *= _holds(~(density < FRINGE * self.threshold), rows[:, 2:], columns[:, 2:])
        image, row, column = F.pad(wanted.nonzero(), (0, 0, BLANKS, 0)).unbind(1)

        numbers = F.pad((wanted.flatten().cumsum(0).view_as(wanted) + BLANKS - 1) * wanted, (1, 1, 0, 1))
        down, across = torch.tensor([[0, 1, 1, 1], [1, -1, 0, 1]])
        neighbours = numbers[image[:, None], row[:, None] + down, column[:, None] + across + 1]
        corners = torch.stack([columns[column], rows[row]], dim=2).flatten(1)
        return image, corners[:, :4], corners[:, 4:], neighbours

    def _spans(self, pixels: int, longest: int) -> Tensor:
        """(tiles, 4) along one axis: each tile's start and end, then its core's."""
        length = torch.full((), pixels)
        side = length.clamp(max=longest) if longest else length
        steps = ((length - side) / (side * (1 - self.preprocessing.overlap))).ceil().long()
        torch._check((count := steps.item() + 1) > 0)
        index = torch.arange(count)
        before, start, after = (((index + k) * (length - side) / steps.clamp(min=1)).round().long() for k in (-1, 0, 1))
        low, high = ((start + other + side) // 2 for other in (before, after))
        return torch.stack([start, start + side, low * (index > 0), high.where(index < steps, length)], dim=1)


class Cut(nn.Module):
    """`Preprocessing`, for a batch of tiles."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.preprocessing = preprocessing

    def forward(self, images: Tensor, image: Tensor, tiles: Tensor) -> Tensor:
        (height, width), size = images.shape[1:3], as_size(self.preprocessing.size)
        rows, columns = (
            start[:, None] + torch.arange(torch.sym_min(length, side) if side else length)
            for start, length, side in zip(
                tiles.T[[1, 0]], (height, width), as_size(self.preprocessing.tile), strict=True
            )
        )
        pixels = images.flatten(0, 2)[((image[:, None] * height + rows) * width)[..., None] + columns[:, None]]
        if not self.preprocessing.stretch:
            padded = F.pad(pixels, (0, 0, 0, size[1] - pixels.shape[2], 0, size[0] - pixels.shape[1]))
            return padded.reshape(-1, *size, 3)  # A runtime then knows the size in advance.
        for axis in (2, 1):  # In Pillow's order, and rounded as often.
            pixels = (pixels.float().movedim(axis, 3) @ _resampling(pixels.shape[axis], size[axis - 1])).movedim(
                3, axis
            )
            pixels = (pixels + 0.5).floor()
        return pixels.to(torch.uint8)


class Join(nn.Module):
    """From `Plan`'s outputs and the tiles' `RawOutputs` to the images' `RawOutputs`."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.preprocessing = preprocessing

    def forward(self, images: Tensor, plan: list[Tensor], found: list[Tensor]) -> tuple[Tensor, ...]:
        (image, tiles, cores, neighbours), (boxes, scores, classes, queries, windows, cutoff) = plan, found
        tiles, sides = tiles.float(), (tiles[0, 2:] - tiles[0, :2]).float()
        if self.preprocessing.stretch:
            boxes = boxes * (sides / torch.tensor(as_size(self.preprocessing.size)[::-1])).repeat(2)
        rows = torch.arange(scores.numel()).view_as(scores)
        tile, scores = rows.flatten() // scores.shape[1], scores * (boxes[..., 2:] > boxes[..., :2]).all(2)
        seen = Sightings.of(boxes.flatten(0, 1), scores.flatten(), classes.flatten(), tiles[tile], cores[tile].float())

        own = torch.arange(tiles.shape[0])[:, None].expand_as(neighbours)
        pairs = torch.stack([own, neighbours], dim=2).flatten(0, 1)
        links = seen.links(rows[pairs], scores[pairs] > 0, tiles[pairs])
        extent = torch.stack([torch.full((), x) for x in (0, 0, images.shape[2], images.shape[1])]).float()
        boxes, scores = seen.objects(links, extent, sides.max())

        shows = image == torch.arange(images.shape[0])[:, None]
        scores = scores * shows[:, tile]
        best, index = scores.topk(compact(scores > 0, bucket=2)[0].shape[1])
        counts = ((count * shows).sum(1) for count in (queries, windows))
        return boxes[index], best, seen.classes[index], *counts, (cutoff * shows).amax(1)


def _holds(cells: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Whether each crossing of the spans (N, 2) in pixels reaches into a true cell of `cells` (B, height, width)."""
    starts = (CELL * torch.arange(length) for length in cells.shape[1:])
    down, across = (
        ((own[:, :1] < start + CELL) & (own[:, 1:] > start)).float()
        for own, start in zip((rows, columns), starts, strict=True)
    )
    return down @ cells.float() @ across.T > 0


def _resampling(old: int, new: int) -> Tensor:
    """The weights (old, new) of an antialiased bilinear filter."""
    step = torch.full((), old).float() / new
    distance = (torch.arange(old)[:, None] + 0.5 - (torch.arange(new) + 0.5) * step).abs()
    weights = (1 - distance / step.clamp(min=1)).relu()
    return weights / weights.sum(0)
