"""Which split a path's name points to."""

import re
from functools import lru_cache
from pathlib import PurePath

SPLITS = ("train", "val", "test")
_BARE = {"train": "train|training", "val": "val|valid|validate|validation", "test": "test|testing"}
_WORDS = {split: f"(?:{words})(?:set|data|images|labels)?" for split, words in _BARE.items()}
_SURELY = re.compile("|".join([*_BARE.values(), r".*\.json"]), re.IGNORECASE)
UNSPLIT = "all"


@lru_cache(maxsize=1024)
def split_name(path: PurePath) -> str | None:
    """The word for a split, as it is spelled, in the innermost part of `path` that has one.

    A folder that is named just that comes before one that merely holds the word, so train/test_site is for training.
    """
    outwards = path.parts[::-1]
    for part in (*filter(_SURELY.fullmatch, outwards), *outwards):
        for words in _WORDS.values():
            if found := re.search(rf"(?<![a-z])({words})(?![a-z])", part, re.IGNORECASE | re.ASCII):
                return found[0]
    return None


@lru_cache(maxsize=1024)
def split_of(path: PurePath | str) -> str | None:
    """One of train, val and test."""
    word = (split_name(PurePath(path)) or "").lower()
    return next((split for split, words in _WORDS.items() if re.fullmatch(words, word)), None)


def is_split_word(name: str) -> bool:
    """Whether a name is just that, as "valid" is and "train_old" is not."""
    return any(name.lower() in words.split("|") for words in _BARE.values())
