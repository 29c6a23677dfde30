"""Completes a config from its dataset, and sets up logging."""

import logging
import math
import re
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger
from omegaconf import DictConfig, OmegaConf

from ..data.benchmarks import register_benchmarks
from ..data.datasets.catalog import get_records, register_folder
from ..data.datasets.folder import Dataset
from ..errors import UserError, is_users_to_fix
from ..structures.classes import Classes

logger = logging.getLogger(__name__)


def start_logging(output_dir: Path) -> None:
    """To the terminal from the main rank, and to log.txt from each."""
    setup_logger.cache_clear()
    file = str(output_dir.absolute() / "log.txt")  # Detectron2 keeps it open by this name, even after a chdir.
    for name, short in (("detectron2", "d2"), ("dome_detr_d2", "dome")):
        logging.getLogger(name).handlers.clear()
        try:
            setup_logger(file, comm.get_rank(), name=name, abbrev_name=short)
        except OSError as error:
            raise UserError(f"train.output_dir: cannot write to {output_dir}: {error.strerror}.") from error
    # Detectron2's loop logs a traceback for whatever ends it.
    logging.getLogger("detectron2.engine.train_loop").addFilter(_is_not_user_error)


def _is_not_user_error(record: logging.LogRecord) -> bool:
    return not (record.exc_info and is_users_to_fix(record.exc_info[1]))


def register_datasets(cfg: DictConfig) -> Dataset | None:
    """Returns the user's own dataset, if the config has one. `RunSplit` then holds out what it lacks."""
    register_benchmarks()
    return register_folder(cfg.dataset.path, cfg.dataset.get("images", "")) if "path" in cfg.dataset else None


def classes_of(dataset: str) -> Classes:
    if dataset not in DatasetCatalog or MetadataCatalog.get(dataset).get("thing_classes") is None:
        get_records(dataset)  # Refuses an unknown name. Those read from files learn their classes as they load.
    return Classes.from_metadata(MetadataCatalog.get(dataset))


def is_test_split(dataset: str) -> bool:
    return re.search(r"(?<![a-z])test", dataset.lower()) is not None


def resolve_length(cfg: DictConfig, num_images: int) -> None:
    """Turns a schedule in epochs into iterations. Whatever is given in iterations stays."""
    train = cfg.train
    epoch = num_images / cfg.dataloader.train.total_batch_size
    if train.max_iter is None:
        train.max_iter = math.ceil(train.epochs * epoch)
    if train.eval_period is None:
        train.eval_period = math.ceil(train.eval_epochs * epoch)
    if train.checkpointer.period is None:
        train.checkpointer.period = math.ceil(epoch)
    for key, least in [
        ("max_iter", 1),
        ("log_period", 1),
        ("accumulation_steps", 1),
        ("eval_period", 0),
        ("checkpointer.period", 0),
    ]:
        if not isinstance(value := OmegaConf.select(train, key), int) or value < least:
            raise UserError(f"train.{key} must be a whole number of at least {least}; got {value}.")
