"""Which images belong together, by all that is known of them, and the lot that each draws."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..history import digest
from ..records import Record
from .appearance import Thumbnails
from .blocks import Block
from .ground import Footprint, mapped_overlaps, overlaps, read_footprint
from .sequences import find_sequences, natural_order


@dataclass
class Kinship:
    lots: np.ndarray  # From 0 to 1. Each depends on its own image alone.
    links: np.ndarray  # (2, links)
    footprints: list[Footprint | None]

    @classmethod
    def of(cls, records: Sequence[Record], thumbnails: Thumbnails, class_names: Iterable[str]) -> "Kinship":
        names = [record["name"] for record in records]
        footprints, order = list(map(read_footprint, records)), natural_order(names)
        sequences, frames, lots = find_sequences(names, class_names), defaultdict(list), thumbnails.phases()
        for i in order:
            footprint = footprints[i]
            if sequences[i] and not (footprint and footprint.is_mapped):  # A map says more than a tile's name.
                frames[sequences[i]].append(i)
                lots[i] = _draw(sequences[i])
            elif footprint:
                lots[i] = _draw(footprint.cell())
            elif np.isnan(lots[i]):
                lots[i] = _draw(names[i])
        in_turn = np.array([pair for own in frames.values() for pair in pairwise(own)], int).reshape(-1, 2).T
        return cls(lots, np.hstack([in_turn, overlaps(footprints), thumbnails.links(order)]), footprints)

    def can_be_cut(self, image: int) -> bool:
        """Whether a block of it can be kept out of the other images: a map says where those show it, or none does."""
        footprint, (a, b) = self.footprints[image], self.links
        others = np.setdiff1d(np.concatenate([b[a == image], a[b == image]]), image)
        return all(x and x.is_mapped for x in (footprint, *(self.footprints[i] for i in others))) or not len(others)

    def with_blocks(self, records: Sequence[Record], blocks: Sequence[list[Block]]) -> "Kinship":
        """That of the images' blocks in turn, among which an image without blocks stands for itself."""
        lots: list[float] = []
        footprints: list[Footprint | None] = []
        for record, own, lot, footprint in zip(records, blocks, self.lots, self.footprints, strict=True):
            # Evenly spread lots hold out a tenth of each image, and the same tenth of two pictures of one site.
            ranks = np.argsort([_draw(str(block)) for block in own]).argsort()
            lots += ((ranks + 0.5) / len(own)).tolist() if own else [lot]
            shares = [np.reshape(block.window, (2, 2)) / (record["width"], record["height"]) for block in own]
            footprints += [footprint and footprint.part(*corners) for corners in shares] or [footprint]
        counts = np.array([len(own) or 1 for own in blocks])
        is_whole = np.array([not own for own in blocks])
        kept = (counts.cumsum() - counts)[self.links[:, is_whole[self.links].all(0)]]
        return Kinship(np.array(lots), np.hstack([kept, mapped_overlaps(footprints)]), footprints)


def _draw(name: str) -> float:
    return int(digest(os.fsencode(name)), 16) / 2**64
