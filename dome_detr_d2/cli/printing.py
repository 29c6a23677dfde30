"""Shows the package's log as a command's output."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_news = record.levelno < logging.WARNING
        prefix = "" if is_news else f"{record.levelname.lower()}: "
        tqdm.write(prefix + record.getMessage(), sys.stdout if is_news else sys.stderr)


@contextmanager
def printing_the_log() -> Iterator[None]:
    logger = logging.getLogger("dome_detr_d2")
    level, printer = logger.level, _Printer()
    logger.addHandler(printer)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(printer)
        logger.setLevel(level)
