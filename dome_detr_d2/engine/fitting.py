"""Settings that an own-data config takes from its training data."""

import logging
import math
from collections.abc import Sequence

from detectron2.config import instantiate
from omegaconf import DictConfig

from ..checkpoint import Checkpoint
from ..data.bands import measure_levels
from ..data.images import sample_deep_values
from ..data.records import Record
from ..data.statistics import crowd_size, spread_over

logger = logging.getLogger(__name__)

_IMAGES_TO_SAMPLE = 50
_MOST_QUERIES = 3000  # The decoder's attention grows with the square of this.


def fit_levels(cfg: DictConfig, records: Sequence[Record]) -> None:
    """One stretch for all images of more than 8 bits, so that a value always looks the same."""
    if "levels" not in cfg.dataset or cfg.dataset.levels is not None:
        return
    rendering = instantiate(cfg.dataloader.preprocessing)
    samples = [sample_deep_values(record["file_name"], rendering) for record in spread_over(records, _IMAGES_TO_SAMPLE)]
    if deep := [sample.ravel()[:: len(samples) | 1] for sample in samples if sample is not None]:
        cfg.dataloader.preprocessing.levels = cfg.dataset.levels = low, high = measure_levels(deep)
        logger.info(f"Images have more than 8 bits: {low:g} becomes black and {high:g} white (dataset.levels).")


def fit_query_budget(cfg: DictConfig, records: Sequence[Record], overrides: Sequence[str]) -> None:
    if not _follows_the_data(cfg, overrides):
        return
    crowd, queries = crowd_size(records, cfg.dataset.crop_size), cfg.model.queries
    wanted = min(10 * math.ceil(cfg.dataset.queries_per_object * crowd / 10), _MOST_QUERIES)
    budget = queries.paqi.max_queries if queries.paqi else queries.num_queries
    _raise_budget(cfg, math.ceil(queries.num_queries * wanted / budget), wanted)
    logger.info(f"A crowded crop has {crowd} objects. The query budget is {max(wanted, budget)}.")


def adopt_query_budget(cfg: DictConfig, checkpoint: Checkpoint, overrides: Sequence[str]) -> None:
    """To evaluate or resume a model whose budget came from its data."""
    if _follows_the_data(cfg, overrides):
        trained = checkpoint.architecture["queries"]
        _raise_budget(cfg, trained["num_queries"], (trained["paqi"] or {}).get("max_queries", trained["num_queries"]))


def _follows_the_data(cfg: DictConfig, overrides: Sequence[str]) -> bool:
    keys = ("model.queries.num_queries=", "model.queries.paqi.max_queries=")
    return bool(cfg.dataset.get("queries_per_object")) and not any(item.startswith(keys) for item in overrides)


def _raise_budget(cfg: DictConfig, core: int, most: int) -> None:
    queries = cfg.model.queries
    queries.num_queries = max(queries.num_queries, core)
    if queries.paqi:
        queries.paqi.max_queries = max(queries.paqi.max_queries, most)
