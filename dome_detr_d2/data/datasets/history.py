"""Recognises images again: which a model was trained on, and which were held out from it."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from ...errors import UserError
from ...io.headers import local_image
from ...utils.threads import map_ahead
from .records import Record

TRAIN, VAL, NEITHER = "train", "val", "neither"

_PIECES, _PIECE_BYTES = 16, 2**14


@dataclass
class History:
    """Each image's side (train, val or neither) in the runs that led to a checkpoint.

    A block's name and digest are its image's, followed by its window.

    Attributes:
        by_digest: the sides stored in the checkpoint. A digest finds an image under any name.
        by_name, digests: the side and the digest that its run folder lists, which tell copies of one file apart.
        is_same_dataset: whether a name still means the same image if its file has changed.
        keeps_validation: whether new images stay out of validation, so that scores can be compared with earlier ones.
    """

    by_digest: dict[str, str] = field(default_factory=dict)
    by_name: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    is_same_dataset: bool = False
    keeps_validation: bool = False

    def side_of(self, record: Record, block: str = "") -> str:
        """It is "" for an image that is new."""
        name, own = record["name"] + block, record["digest"] + block
        if name in self.by_name and self.digests.get(name) == own:
            return self.by_name[name]
        return self.by_digest.get(own) or (self.by_name.get(name, "") if self.is_same_dataset else "")

    def trained_on(self, records: Iterable[Record]) -> list[Record]:
        return [record for record in records if self.side_of(record) == TRAIN]

    def after(self, records: dict[str, list[Record]]) -> dict[str, str]:
        """`by_digest` once a run has used `records`, by side. What was ever trained on stays so."""
        now = {record["digest"]: side for side in (NEITHER, VAL, TRAIN) for record in records[side]}
        # A block that was held out is trained on with its image, unless this run holds it out too.
        sides = {key: side for key, side in self.by_digest.items() if now.get(key.partition("#")[0]) != TRAIN} | now
        return sides | {key: side for key, side in self.by_digest.items() if side == TRAIN}


def identified(records: Sequence[Record], root: Path | None = None) -> list[Record]:
    """Copies of the records with a `digest` of their file, and a `name`: its path, within `root` if that holds it."""
    digests = map_ahead(_file_digest, [record["file_name"] for record in records], 8)
    return [
        record | {"name": _name(PurePath(record["file_name"]), root), "digest": own}
        for record, own in zip(records, digests, strict=True)
    ]


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _name(file: PurePath, root: Path | None) -> str:
    return (file.relative_to(root) if root and file.is_relative_to(root) else file).as_posix()


def _file_digest(file: str) -> str:
    """Hashes the file's size and evenly spaced pieces of it, since reading whole datasets would delay every start."""
    try:
        with local_image(file).open("rb") as opened:
            size = opened.seek(0, os.SEEK_END)
            starts = range(0, size, max(size // _PIECES, _PIECE_BYTES))
            return digest(b"".join([str(size).encode(), *(os.pread(opened.fileno(), _PIECE_BYTES, x) for x in starts)]))
    except (UserError, OSError):  # Training reports an unreadable image when it loads it.
        return digest(os.fsencode(file))
