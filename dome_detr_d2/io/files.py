"""Reading and writing files, through iopath so that Detectron2's path handlers apply."""

import errno
import fcntl
import json
import logging
import os
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path, PurePath
from typing import IO, Any

from detectron2.utils.file_io import PathManager

from ..errors import UserError

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]

_HIDDEN = (".", "__MACOSX")

# Outside Meta, iopath's usage logging goes nowhere, and all it does is print a traceback on first use.
PathManager.set_logging(False)


def local_file(path: PathLike, what: str) -> str:
    """A local copy of `path`. `what` names it in the message if there is none."""
    try:
        local = PathManager.get_local_path(os.path.expanduser(path))  # noqa: PTH111 (it may be a URL)
    except OSError as error:
        raise UserError(f"{what}: cannot fetch {path}: {error}") from error
    if not Path(local).is_file():
        raise UserError(f"{what}: there is no file {path}.")
    return local


def list_files(root: Path, report: Callable[[str], object] = logger.warning) -> list[PurePath]:
    """The files under `root` but hidden ones, as relative paths. It follows links, and reports what it cannot read."""

    def walk(relative: PurePath, above: tuple[Path, ...]) -> Iterator[PurePath]:
        real = (folder := root / relative).resolve()
        if any(outer.is_relative_to(real) for outer in above):  # A link has led back to where we came from.
            return
        try:
            with os.scandir(folder) as listing:
                entries = sorted((x for x in listing if not x.name.startswith(_HIDDEN)), key=lambda x: x.name)
        except OSError as error:
            report(f"Cannot read the folder {folder}: {error.strerror}.")
            return
        subfolders = []
        for entry in entries:
            if entry.is_symlink() and not os.access(entry, os.F_OK):
                report(f"Cannot follow the link {entry.path} to {Path(entry).readlink()}.")
            elif entry.is_dir():
                subfolders.append(entry.name)
            else:
                yield relative / entry.name
        for name in subfolders:
            yield from walk(relative / name, (*above, real))

    return list(walk(PurePath(), ()))


def check_format_version(version: object, newest: int, source: object) -> None:
    if version not in range(1, newest + 1):
        raise UserError(
            f"{source} has format version {version}, and this release reads up to {newest}. Upgrade dome-detr-d2."
        )


def comparable(name: str) -> str:
    """The name with its letter case and Unicode form normalised, as some file systems compare names."""
    return unicodedata.normalize("NFC", name).casefold()


def shared_ending(a: PurePath, b: PurePath) -> int:
    """How many of their last parts two paths have in common."""
    return sum(takewhile(bool, (x == y for x, y in zip(a.parts[::-1], b.parts[::-1], strict=False))))


def try_lock(descriptor: int) -> bool:
    """False if someone else holds the lock. It lasts until the file is closed, or the process dies."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Other errors come from cluster file systems that have no locks.
        return error.errno != errno.EAGAIN
    return True


def partial_path(path: Path, writer: int = 0) -> Path:
    """The temporary name for writing `path`: hidden, short, and with its suffix, which some libraries need."""
    return path.with_name(f".{zlib.crc32(os.fsencode(path.name), writer):08x}.partial{path.suffix[:8]}")


@contextmanager
def _own_partial(path: Path) -> Iterator[Path]:
    """Locks the first `partial_path` that is free. With random names, each killed run would leave a file behind."""
    for writer in count():
        with (partial := partial_path(path, writer)).open("ab") as file:
            try:  # Its last writer may have renamed it since we opened it.
                is_ours = try_lock(file.fileno()) and os.path.samestat(os.fstat(file.fileno()), partial.stat())
            except FileNotFoundError:
                continue
            if is_ours:
                try:
                    yield partial
                except BaseException:
                    partial.unlink(missing_ok=True)
                    raise
                return


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that replaces `path` only once it is whole and on the disk."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Like `atomic_write`, but gives a temporary path, for a library that opens the file itself."""
    if path.is_dir():
        raise UserError(f"Cannot write {path}: it is a folder.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _own_partial(path) as partial:
            yield partial
            partial.replace(path)
    except (OSError, RuntimeError) as error:
        # torch.save reports a full disk as a RuntimeError raised while it handles the OSError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise UserError(f"Cannot write {path}: {cause.strerror}.") from error


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read {path} as UTF-8 text: {error}.") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error


def write_json(contents: Any, path: Path) -> None:
    """NaN, which JSON lacks, becomes null."""
    plain = json.loads(json.dumps(contents), parse_constant=lambda _: None)
    with atomic_write(path) as file:
        file.write(json.dumps(plain, indent=1).encode() + b"\n")
