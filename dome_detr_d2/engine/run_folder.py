"""The checkpoints in a run's output folder."""

import errno
import fcntl
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from ..errors import UserError
from ..io.files import PathLike, atomic_write


class RunFolder:
    """All that it knows is on the disk, so a resumed run knows the same."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.final = self.path / "model_final.pth"
        self.best = self.path / "model_best.pth"
        self._pointer = self.path / "last_checkpoint"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps out a second run, which `has_checkpoints` cannot do until the first has saved."""
        with (self.path / ".lock").open("w") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:  # Other errors come from cluster file systems that have no locks.
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    raise UserError(f"Another run is using {self.path}. Choose another train.output_dir.") from error
            yield

    def has_checkpoints(self) -> bool:
        return bool(self._resumable()) or self.best.exists()

    def last(self) -> Path | None:
        """The checkpoint to resume from."""
        if self._pointer.exists():
            return self.path / self._pointer.read_text().strip()
        return next(reversed(self._resumable()), None)

    def best_ap(self) -> float:
        scores = read_checkpoint(self.best).scores if self.best.exists() else None
        return (scores or {}).get("AP", float("-inf"))

    def save(self, checkpoint: Checkpoint, iteration: int, *, final: bool, max_to_keep: int | None) -> Path:
        path = self.final if final else self.path / f"model_{iteration:07d}.pth"
        write_checkpoint(checkpoint, path)
        with atomic_write(self._pointer) as file:
            file.write(path.name.encode())
        if max_to_keep:
            for old in [file for file in self._periodic() if file.name <= path.name][:-max_to_keep]:
                old.unlink()
        return path

    def _periodic(self) -> list[Path]:
        return sorted(file for file in self.path.glob("model_*.pth") if re.fullmatch(r"model_\d{7}", file.stem))

    def _resumable(self) -> list[Path]:
        return [file for file in (*self._periodic(), self.final) if file.exists()]
