"""Which split a path's name points to."""

import re
from functools import lru_cache
from pathlib import PurePath

_WORDS = {"train": "train|training", "val": "val|valid|validate|validation", "test": "test|testing"}


@lru_cache(maxsize=1024)
def split_of(path: PurePath) -> str | None:
    """One of train, val and test, from the innermost part of `path` that has such a word."""
    for part in reversed(path.parts):
        for split, words in _WORDS.items():
            if re.search(rf"(?<![a-z])({words})(?![a-z])", part.lower()):
                return split
    return None
