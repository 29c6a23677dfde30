"""Divides a dataset's images between training and validation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import coo_array

from ....structures.classes import Classes
from ..history import NEITHER, TRAIN, VAL, History
from ..records import Record, box_array, objects_of
from .appearance import Thumbnails
from .blocks import Block, blocks_of, without
from .choosing import Chooser
from .graph import ImageGraph

FEWEST_IMAGES = 20  # With fewer, blocks of images are held out instead of whole ones.


@dataclass
class Division:
    records: dict[str, list[Record]] = field(default_factory=lambda: {TRAIN: [], VAL: [], NEITHER: []})
    cuts_a_group: bool = False

    def lines(self) -> list[str]:
        """The messages that tell the user what was held out."""
        train, val, neither = self.records[TRAIN], self.records[VAL], self.records[NEITHER]
        total = len({record["file_name"] for record in (*train, *val, *neither)})
        if not val:
            why = (
                "are too few" if total < FEWEST_IMAGES else "overlap, look alike or were trained on, which leaves none"
            )
            return [f"There is no validation split, and the {total} images {why} to hold out."]
        lines = [f"There is no validation split, so of {total} images {_count(val)} are held out as one."]
        if neither:
            lines += [
                f"{_count(neither)} are used on neither side, since they overlap or look like others on the opposite "
                f"one (first: {neither[0]['name']})."
            ]
        if self.cuts_a_group or any("window" in record for record in val):
            lines += ["Both sides come from the same flight or site, so expect a lower score on others."]
        return lines


def divide(
    records: Sequence[Record], classes: Classes, history: History, thumbnails: Thumbnails | None = None
) -> Division:
    """The records must be `identified`, and keep their order. `thumbnails` are theirs, if already read."""
    blocks = [_blocks_used_before(record, history) for record in records]
    given = _given(records, blocks, history)
    if all(given):
        return _assemble(records, blocks, given)

    graph = ImageGraph.of(records, thumbnails or Thumbnails.read(records), classes.names)
    if len(records) < FEWEST_IMAGES:
        for i, record in enumerate(records):
            if not history.side_of(record) and graph.can_be_cut(i):
                blocks[i] = blocks_of(record)
        is_block = np.repeat(list(map(bool, blocks)), [len(own) or 1 for own in blocks])
        sides = zip(_given(records, blocks, history), is_block, strict=True)
        given = [side if side or can_be_held_out else TRAIN for side, can_be_held_out in sides]
    if any(blocks):
        graph = graph.with_blocks(records, blocks)

    is_frozen = history.keeps_validation and VAL in given
    links = coo_array((np.ones(graph.links.shape[1], bool), graph.links), (len(given),) * 2).tocsr()
    objects = np.concatenate([_objects(*pair, len(classes)) for pair in zip(records, blocks, strict=True)])
    chooser = Chooser(graph.hashes, links + links.T, objects, np.array(given))
    division = _assemble(records, blocks, chooser.add_to_training() if is_frozen else chooser.choose())
    division.cuts_a_group = chooser.cuts_a_group()
    return division


def _blocks_used_before(record: Record, history: History) -> list[Block]:
    blocks = blocks_of(record) if history.side_of(record) == TRAIN else []
    return blocks if any(history.side_of(record, str(block)) for block in blocks) else []


def _given(records: Sequence[Record], blocks: Sequence[list[Block]], history: History) -> list[str]:
    """The side of each image or block, where an earlier run has settled it."""
    return [
        history.side_of(record, part) or history.side_of(record)
        for record, own in zip(records, blocks, strict=True)
        for part in list(map(str, own)) or [""]
    ]


def _objects(record: Record, blocks: list[Block], num_classes: int) -> np.ndarray:
    """(blocks or 1, classes): whether each shows the class."""
    objects, shown = objects_of(record), np.zeros((len(blocks) or 1, num_classes), bool)
    classes, boxes = np.array([item["category_id"] for item in objects], int), box_array(objects)
    for row, inside in zip(shown, [block.holds(boxes) for block in blocks] or [np.ones(len(boxes), bool)], strict=True):
        row[classes[inside]] = True
    return shown


def _assemble(records: Sequence[Record], blocks: Sequence[list[Block]], sides: Sequence[str] | np.ndarray) -> Division:
    division, remaining = Division(), iter(sides)
    for record, own in zip(records, blocks, strict=True):
        held = {block: side for block in own if (side := next(remaining)) != TRAIN}
        for block, side in held.items():
            division.records[side].append(block.cut_from(record))
        division.records[TRAIN if own else next(remaining)].append(without(record, list(held)) if held else record)
    return division


def _count(records: list[Record]) -> str:
    blocks = sum("window" in record for record in records)
    if not blocks:
        return str(len(records))
    return f"{blocks} blocks" + f" and {len(records) - blocks} whole images" * (blocks < len(records))
