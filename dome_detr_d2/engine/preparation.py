"""Completes a config from its dataset and its checkpoint, and sets up logging."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import instantiate
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger
from omegaconf import DictConfig

from ..checkpoint import Checkpoint, describe
from ..config import apply_override
from ..data.benchmarks import register_benchmarks
from ..data.classes import Classes
from ..data.registration import register_folder
from ..errors import UserError
from ..modeling import DomeDETR

logger = logging.getLogger(__name__)


def start_logging(output_dir: Path) -> None:
    """To the terminal from the main rank, and to log.txt from each."""
    setup_logger.cache_clear()
    for name, short in (("detectron2", "d2"), ("dome_detr_d2", "dome")):
        logging.getLogger(name).handlers.clear()
        try:
            setup_logger(str(output_dir / "log.txt"), comm.get_rank(), name=name, abbrev_name=short)
        except OSError as error:
            raise UserError(f"train.output_dir: cannot write to {output_dir}: {error.strerror}.") from error
    # Detectron2's loop logs a traceback for whatever ends it.
    logging.getLogger("detectron2.engine.train_loop").addFilter(_is_not_user_error)


def _is_not_user_error(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], UserError))


def register_datasets(cfg: DictConfig) -> None:
    """Afterwards `dataset.eval` is None if there is nothing to evaluate on."""
    register_benchmarks()
    if "path" in cfg.dataset:
        register_folder(cfg.dataset.path)
        if cfg.dataset.eval == "custom_val" and "custom_val" not in DatasetCatalog:
            cfg.dataset.eval = None


def classes_of(dataset: str) -> Classes:
    if dataset not in DatasetCatalog:
        choices = ", ".join(name for name in DatasetCatalog if name.startswith(dataset.split("_")[0]))
        raise UserError(f"There is no dataset called {dataset!r}." + (f" There are: {choices}." if choices else ""))
    if MetadataCatalog.get(dataset).get("thing_classes") is None:
        DatasetCatalog.get(dataset)  # Those read from COCO files learn their classes as they load.
    return Classes.from_metadata(MetadataCatalog.get(dataset))


def is_test_split(dataset: str) -> bool:
    return re.search(r"(?<![a-z])test", dataset.lower()) is not None


def resolve_length(cfg: DictConfig, num_images: int) -> None:
    """Turns a schedule in epochs into iterations. Whatever is given in iterations stays."""
    train = cfg.train
    epoch = num_images / max(cfg.dataloader.train.total_batch_size, 1)
    if train.max_iter is None:
        train.max_iter = math.ceil(train.epochs * epoch)
    if train.eval_period is None:
        train.eval_period = math.ceil(train.eval_epochs * epoch)
    if train.checkpointer.period is None:
        train.checkpointer.period = math.ceil(epoch)
    for key in ("max_iter", "log_period", "accumulation_steps"):
        if not isinstance(train[key], int) or train[key] < 1:
            raise UserError(f"train.{key} must be a whole number of at least 1; got {train[key]}.")


def build_model(cfg: DictConfig, classes: Classes, start: Checkpoint | None, overrides: Sequence[str]) -> DomeDETR:
    """The config's model, with the weights of `start` if there is one."""
    cfg.model.num_classes = len(classes)
    if start is None:
        return instantiate(cfg.model)

    if "weights" in cfg.model.backbone:
        cfg.model.backbone.weights = "random"  # They are about to be replaced, so nothing need be downloaded.
    # Released models of one size differ in depth, and were trained with their own NMS rule.
    cfg.model.decoder.num_layers = start.architecture["decoder"]["num_layers"]
    if cfg.model.queries.paqi and (start.architecture["queries"]["paqi"] or {}).get("nms_rule") == "released":
        cfg.model.queries.paqi.nms_rule = "released"
    for override in overrides:
        if override.startswith(("model.decoder.num_layers=", "model.queries.paqi.nms_rule=")):
            apply_override(cfg, override)

    model = instantiate(cfg.model)
    start.load_into(model, classes)
    logger.info(f"Loaded {start.source}")
    if changes := list(_differences(start.architecture, describe(cfg.model), "model")):
        logger.warning(f"The config differs from how that checkpoint was trained: {'; '.join(changes)}.")
    return model


def _differences(before: Any, now: Any, key: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for name in sorted((before.keys() & now.keys()) - {"num_classes"}):
            yield from _differences(before[name], now[name], f"{key}.{name}")
    elif before != now:
        yield f"{key} was {before} and is {now}"
