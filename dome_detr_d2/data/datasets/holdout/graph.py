"""Links the images that must share a side, by name, position and appearance, and gives each a hash."""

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
class ImageGraph:
    hashes: np.ndarray  # From 0 to 1, of the image's sequence, place or pixels.
    links: np.ndarray  # (2, links)
    footprints: list[Footprint | None]

    @classmethod
    def of(cls, records: Sequence[Record], thumbnails: Thumbnails, class_names: Iterable[str]) -> "ImageGraph":
        names = [record["name"] for record in records]
        footprints, order = list(map(read_footprint, records)), natural_order(names)
        sequences, frames, hashes = find_sequences(names, class_names), defaultdict(list), thumbnails.phases()
        for i in order:
            footprint = footprints[i]
            if sequences[i] and not (footprint and footprint.is_mapped):  # Georeferencing overrules names.
                frames[sequences[i]].append(i)
                hashes[i] = _unit_hash(sequences[i])
            elif footprint:
                hashes[i] = _unit_hash(footprint.cell())
            elif np.isnan(hashes[i]):
                hashes[i] = _unit_hash(names[i])
        consecutive = np.array([pair for own in frames.values() for pair in pairwise(own)], int).reshape(-1, 2).T
        return cls(hashes, np.hstack([consecutive, overlaps(footprints), thumbnails.links(order)]), footprints)

    def can_be_cut(self, image: int) -> bool:
        """Whether its blocks can be held out: it has no links, or it and all its linked images are georeferenced."""
        footprint, (a, b) = self.footprints[image], self.links
        others = np.setdiff1d(np.concatenate([b[a == image], a[b == image]]), image)
        return all(x and x.is_mapped for x in (footprint, *(self.footprints[i] for i in others))) or not len(others)

    def with_blocks(self, records: Sequence[Record], blocks: Sequence[list[Block]]) -> "ImageGraph":
        """The graph in which each image that has blocks is replaced by them."""
        hashes: list[float] = []
        footprints: list[Footprint | None] = []
        for record, own, value, footprint in zip(records, blocks, self.hashes, self.footprints, strict=True):
            # Evenly spread hashes hold out a tenth of each image, and the same tenth of two pictures of one site.
            ranks = np.argsort([_unit_hash(str(block)) for block in own]).argsort()
            hashes += ((ranks + 0.5) / len(own)).tolist() if own else [value]
            shares = [np.reshape(block.window, (2, 2)) / (record["width"], record["height"]) for block in own]
            footprints += [footprint and footprint.part(*corners) for corners in shares] or [footprint]
        counts = np.array([len(own) or 1 for own in blocks])
        is_whole = np.array([not own for own in blocks])
        kept = (counts.cumsum() - counts)[self.links[:, is_whole[self.links].all(0)]]
        return ImageGraph(np.array(hashes), np.hstack([kept, mapped_overlaps(footprints)]), footprints)


def _unit_hash(name: str) -> float:
    return int(digest(os.fsencode(name)), 16) / 2**64
