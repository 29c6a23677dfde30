"""Reading and writing files, through iopath so that Detectron2's path handlers apply."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from detectron2.utils.file_io import PathManager

from .errors import UserError

PathLike = str | os.PathLike[str]


def local_file(path: PathLike, what: str) -> str:
    """A local copy of `path`. `what` names it in the message if there is none."""
    try:
        local = PathManager.get_local_path(os.fspath(path))
    except OSError as error:
        raise UserError(f"{what}: cannot fetch {path}: {error}") from error
    if not Path(local).is_file():
        raise UserError(f"{what}: there is no file {path}.")
    return local


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that replaces `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        # torch.save reports a full disk as a RuntimeError raised while it handles the OSError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise UserError(f"Cannot write {path}: {cause.strerror}.") from error
    finally:
        if partial.exists():
            partial.unlink()
