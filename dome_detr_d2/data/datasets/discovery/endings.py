"""Looks paths up by how they end, since those in a label file may begin with another machine's folders."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import PurePath, PureWindowsPath
from typing import Generic, TypeVar

from ....io.files import comparable

T = TypeVar("T", bound=Hashable)
Parts = tuple[str, ...]


def parts_of(path: PurePath | str) -> Parts:
    """A path from any system, in the form in which paths are compared."""
    windows = PureWindowsPath(str(path))
    return tuple(comparable(part) for part in windows.parts[bool(windows.anchor) :] if part != "..")


class Endings(Generic[T]):
    """An index of paths by their last parts. It stays fast when thousands share a file name, as video frames do."""

    def __init__(self) -> None:
        self._items: dict[Parts, dict[T, None]] = defaultdict(dict)

    def add(self, parts: Parts, item: T) -> None:
        for start in range(len(parts)):
            self._items[parts[start:]][item] = None

    def closest(self, parts: Parts) -> tuple[int, dict[T, None]]:
        """The most last parts that any item has in common with `parts`, and those items, as an ordered set."""
        for start in range(len(parts)):
            if items := self._items.get(parts[start:]):
                return len(parts) - start, items
        return 0, {}
