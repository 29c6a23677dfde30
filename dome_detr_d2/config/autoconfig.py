"""Settings that an own-data config takes from its training data.

They are written under `dataset.fitted`, to which the config's own settings refer. So one that a user gives, in a file
or on the command line, replaces the reference and prevails.
"""

import logging
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from detectron2.config import instantiate
from omegaconf import DictConfig, OmegaConf

from ..checkpoint import Checkpoint
from ..data.datasets.records import Record
from ..data.datasets.statistics import (
    FITTING_SHARE,
    LARGEST_FITTED_CROP,
    crowd_size,
    object_sides,
    oversized_objects,
    spread_over,
)
from ..errors import UnreadableImage
from ..io.bands import measure_levels, to_8_bits
from ..io.images import sample_deep_values
from .defaults import is_set

logger = logging.getLogger(__name__)

USUAL_STEPS = 5200  # For the usual crop and 60 queries.

_KEYS = {  # The setting that refers to each fitted value.
    "crop_size": "dataset.crop_size",
    "max_iter": "train.max_iter",
    "eval_period": "train.eval_period",
    "anchor_size": "model.queries.anchor_size",
    "num_queries": "model.queries.num_queries",
    "max_queries": "model.queries.paqi.max_queries",
    "cached_images": "dataloader.train.mapper.cached_images",
    "steps_per_image": "dataloader.train.steps_per_image",
}
_IMAGES_TO_SAMPLE = 50
_LEAST_CONTRAST = 0.1  # That a checkpoint's levels must give, as a share of what the data's own would.
_QUERIES_PER_OBJECT, _MOST_QUERIES = 2, 3000  # The decoder's attention grows with the square of its queries.
_CROPS, _USUAL_CROP = (128, LARGEST_FITTED_CROP), 160
_ANCHORS = (4, 32)
_ANCHOR_TOLERANCE = 1.5  # Fine-tuning keeps anchors that are within this factor of the data's own.
_USUAL_SCORED_PIXELS = 1e8  # A larger split is evaluated less often, so that the time goes to training.
_CACHE_BYTES, _PIXELS_DECODED_PER_CROP, _MOST_STEPS_PER_IMAGE = 2e9, 1e6, 16


def fit_rendering(
    cfg: DictConfig, records: Sequence[Record], start: Checkpoint | None = None, resumes: bool = False
) -> None:
    """One choice of bands, and one stretch for all images of more than 8 bits, so that a value always looks the same.

    Both are the checkpoint's, if there is one, unless its levels would leave the new images nearly blank.
    """
    if "levels" not in cfg.dataset:
        return
    settings = cfg.dataloader.preprocessing
    given = settings.levels is not None
    if start is not None:
        adopt_preprocessing(cfg, start, ("bands", "levels"))
        logger.info(
            f"From {start.source}, or set by you: dataset.bands={settings.bands} dataset.levels={settings.levels}"
        )
    if given or (resumes and settings.levels is not None):
        return
    rendering = instantiate(settings)
    samples = []
    for record in spread_over(records, _IMAGES_TO_SAMPLE):
        with suppress(UnreadableImage):  # Training names such an image when it meets it.
            samples.append(sample_deep_values(record["file_name"], rendering))
    if not (deep := [sample.reshape(-1, 3)[:: len(samples)] for sample in samples if sample is not None]):
        return
    low, high = measured = measure_levels(deep)
    if rendering.levels is not None:
        values = np.concatenate(deep)
        if to_8_bits(values, rendering.levels).std() >= _LEAST_CONTRAST * to_8_bits(values, measured).std():
            return
        logger.warning(f"The checkpoint's levels, {rendering.levels}, would leave these images nearly blank.")
    _set_preprocessing(cfg, "levels", measured)
    logger.info(f"Images have more than 8 bits: {low:g} becomes black and {high:g} white (dataset.levels).")


def adopt_preprocessing(cfg: DictConfig, checkpoint: Checkpoint, names: Iterable[str]) -> None:
    """Those of the named settings that the user has not set."""
    for name in names:
        if not (is_set(cfg, f"dataset.{name}") or is_set(cfg, f"dataloader.preprocessing.{name}")):
            _set_preprocessing(cfg, name, getattr(checkpoint.preprocessing, name))


def _set_preprocessing(cfg: DictConfig, name: str, value: object) -> None:
    """Under `dataset`, if the preprocessing refers to that."""
    refers = name in cfg.dataset and not is_set(cfg, f"dataloader.preprocessing.{name}")
    (cfg.dataset if refers else cfg.dataloader.preprocessing)[name] = value


def fit_settings(
    cfg: DictConfig, records: Sequence[Record], start: Checkpoint | None, resumes: bool, scored: Sequence[Record] = ()
) -> None:
    """`records` are those to train on, and `scored` those to evaluate on."""
    if (fitted := cfg.dataset.get("fitted")) is None:
        return
    usual, sides = fitted.copy(), object_sides(records)
    if start is not None:
        adopt_settings(cfg, start)
    if "crop_size" in fitted and len(sides) and not resumes:
        _fit_sizes(fitted, sides, fine_tunes=start is not None)
    for line in oversized_objects(records, cfg.dataset.crop_size).lines():
        logger.warning(line)
    if not resumes:
        wanted = 10 * math.ceil(_QUERIES_PER_OBJECT * crowd_size(records, cfg.dataset.crop_size) / 10)
        most = max(min(wanted, _MOST_QUERIES), usual.max_queries)
        _set_budget(cfg, math.ceil(usual.num_queries * most / usual.max_queries), most)
    if "max_iter" in fitted:
        _fit_length(cfg)
    if "eval_period" in fitted:
        fitted.eval_period = USUAL_STEPS // 2 * max(math.ceil(sum(map(_pixels, scored)) / _USUAL_SCORED_PIXELS), 1)
    if "cached_images" in fitted:
        _fit_reading(cfg, records)
    in_use = {key: OmegaConf.select(cfg, key) for name, key in _KEYS.items() if name in fitted}
    listed = " ".join(f"{key}={value}" for key, value in in_use.items() if value is not None)
    logger.info(f"Fitted to the data, or set by you: {listed}")


def adopt_settings(cfg: DictConfig, checkpoint: Checkpoint) -> None:
    """Those that were fitted when the checkpoint was trained."""
    if (fitted := cfg.dataset.get("fitted")) is None:
        return
    queries = checkpoint.architecture["queries"]
    if "crop_size" in fitted:
        fitted.update(crop_size=checkpoint.preprocessing.size, anchor_size=queries["anchor_size"])
    _set_budget(cfg, queries["num_queries"], (queries["paqi"] or {}).get("max_queries", queries["num_queries"]))


def _set_budget(cfg: DictConfig, core: int, most: int) -> None:
    """Either number gives way to the other, if the user has set that."""
    fitted, queries = cfg.dataset.fitted, cfg.model.queries
    fitted.update(num_queries=core, max_queries=most)
    if queries.paqi:
        fitted.update(num_queries=min(core, queries.paqi.max_queries), max_queries=max(most, queries.num_queries))


def _fit_sizes(fitted: DictConfig, sides: np.ndarray, fine_tunes: bool) -> None:
    """A crop has room for nine objects in ten, and the finest level's anchor suits the small ones.

    In fine-tuning `fitted` holds the checkpoint's crop and anchor, and each stays if it suits the new objects.
    """
    large = np.quantile(sides.max(1), FITTING_SHARE)
    # Beyond the usual crop, more steps teach more than more room around the objects does.
    wanted = max(min(2 * large, _USUAL_CROP), 1.2 * large)
    crop = int(np.clip(32 * np.ceil(wanted / 32), *_CROPS))
    anchor = float(np.clip(np.quantile(np.sqrt(sides.prod(1)), 0.25).round(), *_ANCHORS))
    if not fine_tunes or fitted.crop_size < min(wanted, crop):
        fitted.crop_size = crop
    if not fine_tunes or not 1 / _ANCHOR_TOLERANCE <= fitted.anchor_size / anchor <= _ANCHOR_TOLERANCE:
        fitted.anchor_size = anchor


def _fit_length(cfg: DictConfig) -> None:
    """Every run takes about equally long. On a CPU a step has a fixed cost, one for pixels and one for queries."""
    queries = cfg.model.queries
    budget = queries.paqi.max_queries if queries.paqi else queries.num_queries
    cost = 0.3 + 0.55 * (cfg.dataset.crop_size / _USUAL_CROP) ** 2 + 0.15 * budget / 60
    cfg.dataset.fitted.max_iter = 100 * max(round(USUAL_STEPS / cost / 100), 1)


def _fit_reading(cfg: DictConfig, records: Sequence[Record]) -> None:
    """Decoding a photo takes far longer than a step on its crop. So keep them all, or else use each for a while."""
    fitted, loader = cfg.dataset.fitted, cfg.dataloader.train
    pixels = np.mean(list(map(_pixels, records)))
    room = _CACHE_BYTES / max(loader.num_workers, 1) / (3 * pixels)
    fitted.cached_images = max(int(min(room, len(records))), loader.total_batch_size)
    if room < len(records):
        fitted.steps_per_image = min(math.ceil(pixels / _PIXELS_DECODED_PER_CROP), _MOST_STEPS_PER_IMAGE)


def _pixels(record: Record) -> int:
    return record.get("height", 1000) * record.get("width", 1000)
