"""Joins the detections of overlapping tiles, so that each object comes out once and whole. Exports trace this too.

NMS would not do: half a car has a low IoU with the whole car, and two people side by side may have a high one. So two
tiles' boxes are compared only within the area that both tiles show.
"""

from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor

from ...ops.boxes import iou
from ...ops.indexing import compact, take
from ...structures.detections import Detections
from .grid import Layout

_SAME_OBJECT_IOU = 0.3
_TRUSTED_INSET = 0.05  # A box's edge closer than this share of a tile's side to its border may be a cut.
_COMPARISONS_AT_ONCE = 2**22
_TRACED_ROUNDS = 5


@dataclass
class Sightings:
    """What all tiles of an image have found. Rows that score 0 are padding."""

    corners: Tensor  # (N, 4) in the image's pixels
    scores: Tensor  # (N,)
    classes: Tensor  # (N,)
    tiles: Tensor  # (N, 4): the corners of each one's tile
    cores: Tensor  # (N, 4): and of that tile's core

    @classmethod
    def of(cls, corners: Tensor, scores: Tensor, classes: Tensor, tiles: Tensor, cores: Tensor) -> "Sightings":
        """From `corners` in their tiles' own pixels. A tile may have been padded."""
        corners = torch.minimum(corners + tiles[:, :2].repeat(1, 2), tiles[:, 2:].repeat(1, 2))
        return cls(corners, scores, classes, tiles, cores)

    def links(self, rows: Tensor, valid: Tensor, tiles: Tensor) -> Tensor:
        """The rows (2, links) that pairs of tiles match one to one. A row without a match is linked to itself.

        Args:
            rows, valid: (pairs, 2, Q): each tile's.
            tiles: (pairs, 2, 4).
        """
        low, high = (x.repeat(1, 2)[:, None, None] for x in (tiles[..., :2].amax(1), tiles[..., 2:].amin(1)))
        shared = self.corners[rows].maximum(low).minimum(high)
        chosen, valid = compact((valid & _has_area(shared)).flatten(0, 1), bucket=2)
        rows, shared = (take(x.flatten(0, 1), chosen).unflatten(0, (-1, 2)) for x in (rows, shared))
        scores, classes = self.scores[rows] * valid.view_as(rows), self.classes[rows]

        overlap = iou(shared[:, 0, :, None], shared[:, 1, None])
        may_match = (overlap >= _SAME_OBJECT_IOU) & (classes[:, 0, :, None] == classes[:, 1, None])
        # With both scores, so that a confident box pairs with a confident one, not with a low-scoring duplicate.
        partner, matched = _one_to_one(overlap * scores[:, 0, :, None] * scores[:, 1, None] * may_match)
        return torch.stack([rows[:, 0], rows[:, 1].gather(1, partner).where(matched, rows[:, 0])]).flatten(1)

    def objects(self, links: Tensor, image: Tensor, side: Tensor | int) -> tuple[Tensor, Tensor]:
        """Each object's corners and score, in the row of its first sighting. The other rows score 0.

        Args:
            image: its corners.
            side: the tiles' longest.
        """
        first = _components(self.scores.shape[0], links)

        def total(values: Tensor) -> Tensor:
            return torch.zeros_like(values).scatter_add(0, first[:, None].expand_as(values), values)

        # Each edge of an object comes from the tiles that show that edge, and its score from those that show all four.
        inset = (self.corners - self.tiles).abs() / (_TRUSTED_INSET * side)
        trust = inset.clamp(1e-6, 1.0).where(self.tiles != image, 1.0).square()
        values = torch.cat([self.corners, self.scores[:, None]], dim=1)
        weights = torch.cat([trust * (self.scores[:, None] + 1e-6), trust.amin(1, keepdim=True)], dim=1)
        # Sums of differences stay exact far from the origin.
        means = values + total(weights * (values - values[first])) / total(weights).clamp(min=1e-30)
        corners, scores = means[:, :4], means[:, 4]

        # A box whose centre lies in the core of none of its tiles is a piece of an object that another sees whole.
        centres = (corners[:, :2] + corners[:, 2:])[first] / 2
        in_core = ((self.cores[:, :2] <= centres) & (centres < self.cores[:, 2:])).all(1, keepdim=True)
        return corners, scores * ((total(in_core.float())[:, 0] > 0) & _has_area(corners))


def join_tiles(found: Detections, layout: Layout) -> Detections:
    """One image's detections, best first, from those of its tiles: in the tiles' order, and in their own pixels."""
    corners, scores, tiles, cores = (
        torch.from_numpy(x.astype(np.float32)) for x in (found.corners, found.scores, layout.tiles, layout.cores)
    )
    seen = Sightings.of(corners, scores, torch.from_numpy(found.classes), tiles[found.images], cores[found.images])
    counts = np.bincount(found.images, minlength=len(layout.tiles))
    starts, links = counts.cumsum() - counts, [torch.zeros(2, 0, dtype=torch.int64)]
    for pairs in _in_chunks(layout.neighbours(), counts):
        place = np.arange(counts[pairs].max())
        valid = place < counts[pairs][..., None]
        rows = (starts[pairs][..., None] + place) * valid
        links.append(seen.links(torch.from_numpy(rows), torch.from_numpy(valid), tiles[pairs]))

    image = torch.tensor([0, 0, *layout.image_size[::-1]])
    boxes, merged = (x.numpy() for x in seen.objects(torch.cat(links, dim=1), image, layout.side))
    best = np.argsort(-merged, kind="stable")[: np.count_nonzero(merged)]
    return Detections.from_corners(np.zeros(len(best), int), found.classes[best], boxes[best], merged[best])


def _in_chunks(pairs: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """A chunk is padded to its fullest tile, so its pairs are about equally full."""
    pairs = pairs[counts[pairs].min(1) > 0]
    pairs = pairs[np.argsort(-counts[pairs].max(1), kind="stable")]
    chunks = []
    while len(pairs):
        length = max(_COMPARISONS_AT_ONCE // counts[pairs[0]].max() ** 2, 1)
        chunks.append(pairs[:length])
        pairs = pairs[length:]
    return chunks


def _one_to_one(rank: Tensor) -> tuple[Tensor, Tensor]:
    """Greedy matching on (pairs, K, K): each row's column, and whether it has one. 0 is no match."""
    own, partner = torch.arange(rank.shape[1]), torch.full_like(rank[..., 0], -1, dtype=torch.int64)
    for done in count(1):  # Each round takes the matches that are the best left for both ends.
        (best, column), row = rank.max(2), rank.argmax(1)
        taken = (best > 0) & (row.gather(1, column) == own)
        partner = column.where(taken, partner)
        if _is_over(done, (best > 0) & ~taken):
            break
        rank = rank * ~(taken[:, :, None] | (partner.gather(1, row) == own)[:, None])
    return partner.clamp(min=0), partner >= 0


def _components(rows: int, links: Tensor) -> Tensor:
    """For each row, the first row that a chain of `links` (2, links) connects it to."""
    first = torch.arange(rows)
    for done in count(1):
        ends = first[links]
        lowered = first.scatter_reduce(0, ends.amax(0), ends.amin(0), "amin")
        before, first = first, lowered[lowered]
        if _is_over(done, first != before):
            break
    return first


def _is_over(rounds: int, unsettled: Tensor) -> bool:
    """A loop that depends on the data cannot be traced. Later rounds would only pair faint duplicates."""
    return rounds == _TRACED_ROUNDS if torch.compiler.is_compiling() else not unsettled.numpy().any()


def _has_area(corners: Tensor) -> Tensor:
    return (corners[..., 2] > corners[..., 0]) & (corners[..., 3] > corners[..., 1])
