"""A run's log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from detectron2.utils import comm

from ..errors import UserError, is_users_to_fix
from .launch import is_process_gone

_FORMAT = logging.Formatter("[%(asctime)s] %(name)s %(levelname)s: %(message)s", "%m/%d %H:%M:%S")


@contextmanager
def logging_to(folder: Path) -> Iterator[None]:
    """To log.txt from each rank, and to the terminal from the main one. Afterwards logging is as it was."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        name = "log.txt" if comm.is_main_process() else f"log.txt.rank{comm.get_rank()}"
        file = logging.FileHandler(folder / name, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UserError(f"train.output_dir: cannot write to {folder}: {error.strerror}.") from error
    with closing(file), ExitStack() as undo:
        for logger in map(logging.getLogger, ("detectron2", "dome_detr_d2")):
            undo.callback(logger.setLevel, logger.level)
            undo.callback(setattr, logger, "propagate", logger.propagate)
            undo.callback(setattr, logger, "handlers", logger.handlers)
            terminal: list[logging.Handler] = (
                [logging.StreamHandler(sys.stdout)] if comm.is_main_process() and not logger.handlers else []
            )
            for handler in [file, *terminal]:
                handler.setFormatter(_FORMAT)
            logger.handlers, logger.propagate = [*logger.handlers, file, *terminal], False
            logger.setLevel(logging.INFO)
        # Detectron2's loop logs a traceback for whatever ends it.
        (loop := logging.getLogger("detectron2.engine.train_loop")).addFilter(_needs_a_traceback)
        undo.callback(loop.removeFilter, _needs_a_traceback)
        yield


def _needs_a_traceback(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    return not (is_users_to_fix(error) or is_process_gone(error))
