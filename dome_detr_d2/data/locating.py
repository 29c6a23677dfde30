"""Finds the images that an annotation file lists, whose paths may begin with another machine's folders."""

from collections import defaultdict
from pathlib import Path, PurePath, PureWindowsPath
from urllib.parse import parse_qs, unquote

from ..errors import UserError
from ..files import comparable, shared_ending
from .pictures import is_our_picture
from .splits import split_of


class ImageLocator:
    """`files` and annotation files are given relative to `root`."""

    def __init__(self, root: Path, files: list[PurePath]) -> None:
        self.root = root
        self._by_name = defaultdict(list)
        for file in files:
            self._by_name[comparable(file.name)].append(file)

    def locate(self, names: list[str], source: PurePath) -> list[Path | None]:
        """The file for each name that `source` lists, or None. Another image never stands in for a missing one."""
        listed = [PureWindowsPath(name if self._has(name) else _path_in_url(name)) for name in names]
        candidates = [self._by_name.get(comparable(path.name), []) for path in listed]
        own = split_of(source)
        if own is not None and any(split_of(file.parent) == own for files in candidates for file in files):
            candidates = [_of_split(files, path, own) for files, path in zip(candidates, listed, strict=True)]
        chosen = [self._closest(files, path, source) for files, path in zip(candidates, listed, strict=True)]

        # Flights repeat names such as 0001.jpg. Of the listed paths that lead to one file, one owns it.
        claims = defaultdict(set)
        for path, file in zip(listed, chosen, strict=True):
            if file is not None:
                claims[file].add(path)
        owners = {file: self._closest(sorted(paths), file, source) for file, paths in claims.items()}
        return [
            self.root / file if file and owners[file] == path else None
            for path, file in zip(listed, chosen, strict=True)
        ]

    def _has(self, name: str) -> bool:
        return comparable(PureWindowsPath(name).name) in self._by_name

    def _closest(self, options: list, wanted: PurePath, source: PurePath) -> PurePath | None:
        """The option whose path ends most like `wanted`."""
        if len(options) < 2:
            return next(iter(options), None)
        likeness = {path: (shared_ending(path, wanted), path.parent == source.parent) for path in options}
        highest = max(likeness.values())
        best = [path for path in options if likeness[path] == highest]
        if len(best) > 1:
            best = [path for path in best if not is_our_picture(self.root / path)] or best
        if len(best) > 1:
            raise UserError(f"{self.root / source}: {wanted} could be {best[0]} or {best[1]}. Remove or rename one.")
        return best[0]


def _path_in_url(name: str) -> str:
    """Label Studio lists some images by their URLs, and local ones as /data/local-files/?d=PATH."""
    path, _, query = name.partition("?")
    return parse_qs(query).get("d", [unquote(path)])[0]


def _of_split(files: list[PurePath], listed: PurePath, split: str) -> list[PurePath]:
    """Those in the listed folder, else those in the split's folder, else those in no split's."""
    return (
        [file for file in files if shared_ending(file, listed) > 1 and split_of(listed.parent) == split_of(file.parent)]
        or [file for file in files if split_of(file.parent) == split]
        or [file for file in files if split_of(file.parent) is None]
    )
