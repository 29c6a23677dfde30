"""Derives from the training data the settings that a config marks as `auto`. docs/own-data.md gives the rules."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from detectron2.config import instantiate
from omegaconf import DictConfig, OmegaConf

from ..checkpoint import Checkpoint
from ..data.datasets import statistics
from ..data.datasets.records import Record
from ..errors import UnreadableImage, UserError
from ..io.bands import BandSelection, measure_levels, to_8_bits
from ..io.images import sample_deep_values
from ..io.zooming import zoom_to
from ..structures.classes import Classes
from .defaults import AUTO, DEFAULT, marked, offer

logger = logging.getLogger(__name__)

USUAL_STEPS = 5200  # T's, for the usual crop and 60 queries.
CORE_QUERIES, MOST_QUERIES = "model.queries.num_queries", "model.queries.paqi.max_queries"

_CROP, _ANCHOR = "dataset.crop_size", "model.queries.anchor_size"
_RESOLUTION, _OBJECT_SIZES, _TELLS_SIZES = "dataset.resolution", "dataset.object_sizes", "model.density_pass.sizes"
_JITTER, _JITTER_AT_KNOWN_SCALE = "dataloader.train.mapper.jitter", 1.1
_PATCHWORK, _FULL_CROP = "dataloader.train.mapper.patchwork", 8  # With so many objects, patches only cut more.
_LARGEST_USUAL = 0.3  # As a share of the crop. A class of larger objects is shrunk to this.
_CACHED_IMAGES = "dataloader.train.mapper.cached_images"
_IMAGES_TO_SAMPLE = 50
_LEAST_CONTRAST = 0.1  # That a checkpoint's levels must give, as a share of what the data's own would.
_QUERIES_PER_OBJECT, _QUERY_LIMIT = 2, 3000  # The decoder's attention grows with the square of its queries.
_CROPS, _USUAL_CROP = (128, statistics.LARGEST_FITTED_CROP), 160
_ANCHORS = (4, 32)
_ANCHOR_TOLERANCE = 1.5  # Fine-tuning keeps anchors that are within this factor of the data's own.
_USUAL_SCORED_PIXELS = 1e8  # A larger split is evaluated less often, so that the time goes to training.
_CACHE_BYTES, _PIXELS_DECODED_PER_CROP, _STEPS_PER_IMAGE = 2e9, 1e6, (2, 16)


@dataclass
class Splits:
    """A run's data, as Detectron2's dataset dicts. `eval` is None if there is nothing to evaluate on."""

    classes: Classes
    train: Sequence[Record]
    eval: Sequence[Record] | None = None

    @cached_property
    def _resolutions(self) -> list[np.ndarray | None]:
        return statistics.sampled_resolutions(self.train)

    @property
    def resolution(self) -> float | None:
        """The median in metres a pixel, if most of the training images state theirs."""
        stated = sorted(np.sqrt(own.prod()) for own in self._resolutions if own is not None)
        return float(f"{stated[(len(stated) - 1) // 2]:.3g}") if 2 * len(stated) > len(self._resolutions) else None

    def at_resolution(self, resolution: float | None) -> Sequence[Record]:
        """Training records for statistics. Reading every file's resolution takes long, and is seldom needed."""
        if resolution and any((zoom_to(resolution, own) != 1).any() for own in self._resolutions):
            return statistics.at_resolution(self.train, resolution)
        return self.train


def autoconfigure(cfg: DictConfig, dataset: Splits) -> None:
    """Changes `cfg`, in which a checkpoint has had its turn."""
    keys = marked(cfg, AUTO)
    if dataset.eval is None:
        cfg.dataset.eval = None
    if "levels" in cfg.dataset and cfg.model.preprocessing.levels is None:
        _measure_levels(cfg, dataset.train)
    if _RESOLUTION in keys:
        offer(cfg, {_RESOLUTION: dataset.resolution})
    if cfg.dataset.get("resolution") is not None:
        instantiate(cfg.model.preprocessing)  # Refuses a wrong one before it is used.
        offer(cfg, {_JITTER: _JITTER_AT_KNOWN_SCALE})
    labelled = dataset.at_resolution(cfg.dataset.get("resolution"))
    if len(sides := statistics.object_sides(labelled)):
        offer(cfg, {_CROP: _crop_size(sides), _ANCHOR: _anchor_size(sides)})
        if OmegaConf.select(cfg, _TELLS_SIZES) and not cfg.model.preprocessing.stretch:
            sizes = statistics.usual_sizes(labelled, len(dataset.classes))
            offer(cfg, {_OBJECT_SIZES: sizes.clip(1, _LARGEST_USUAL * cfg.dataset.crop_size).round(1).tolist()})
    if cfg.dataset.get("object_sizes") is not None:
        _check_object_sizes(cfg.dataset.object_sizes, dataset.classes)
    if "crop_size" in cfg.dataset:
        for line in statistics.oversized_objects(dataset.train, cfg.dataset.crop_size).lines():
            logger.warning(line)
    if keys.keys() & {CORE_QUERIES, MOST_QUERIES, _PATCHWORK}:
        (neighbours, crowd), usual = statistics.crowds(labelled, cfg.dataset.crop_size), _candidates(cfg)
        offer(cfg, {_PATCHWORK: 0.0} if neighbours >= _FULL_CROP else {})
        most = max(min(10 * math.ceil(_QUERIES_PER_OBJECT * crowd / 10), _QUERY_LIMIT), usual)
        offer(cfg, query_budget(cfg, math.ceil(cfg.model.queries.num_queries * most / usual), most))
    if "train.max_iter" in keys:
        offer(cfg, {"train.max_iter": _length(cfg)})
    if _CACHED_IMAGES in keys:
        offer(cfg, _reading(cfg.dataloader.train, dataset.train))
    rounds = max(math.ceil(sum(map(_pixels, dataset.eval or ())) / _USUAL_SCORED_PIXELS), 1)
    if "train.eval_period" in keys:
        offer(cfg, {"train.eval_period": cfg.train.eval_period * rounds})
    offer(cfg, {"dataset.num_images": len(dataset.train)})
    if derived := [f"{key}={value}" for key in sorted(keys) if (value := OmegaConf.select(cfg, key)) is not None]:
        logger.info(f"Derived from the data: {' '.join(derived)}")


def unsuitable_settings(cfg: DictConfig, dataset: Splits, checkpoint: Checkpoint) -> set[str]:
    """Those of a checkpoint that fine-tuning on `dataset` does not take over."""
    keys = {
        CORE_QUERIES,
        MOST_QUERIES,
        "dataset.input_size",
        _TELLS_SIZES,
        _RESOLUTION,
        "model.preprocessing.resolution",
    }
    resolution = dataset.resolution if _RESOLUTION in marked(cfg, AUTO) else cfg.dataset.get("resolution")
    sides, trained = statistics.object_sides(dataset.at_resolution(resolution)), checkpoint.preprocessing
    if _CROP in marked(cfg, DEFAULT) or (len(sides) and np.min(trained.size) < min(_room(sides), _crop_size(sides))):
        keys.add(_CROP)
    anchor = checkpoint.architecture["queries"].get("anchor_size")
    if len(sides) and anchor and not 1 / _ANCHOR_TOLERANCE <= anchor / _anchor_size(sides) <= _ANCHOR_TOLERANCE:
        keys.add(_ANCHOR)
    if trained.levels and "dataset.levels" in marked(cfg, AUTO):
        bands = trained.bands if "dataset.bands" in marked(cfg, DEFAULT) else cfg.dataset.bands
        if deep := _deep_samples(dataset.train, bands):
            own, theirs = (to_8_bits(np.concatenate(deep), x).std() for x in (measure_levels(deep), trained.levels))
            if theirs < _LEAST_CONTRAST * own:
                logger.warning(f"The checkpoint's levels, {trained.levels}, would leave these images nearly blank.")
                keys.add("dataset.levels")
    return keys


def query_budget(cfg: DictConfig, core: int, most: int) -> dict[str, int]:
    """The core queries must not outnumber the candidates, so either number gives way to the other if that is set."""
    unset = marked(cfg, AUTO)
    return {
        CORE_QUERIES: core if MOST_QUERIES in unset else min(core, OmegaConf.select(cfg, MOST_QUERIES, default=core)),
        MOST_QUERIES: most if CORE_QUERIES in unset else max(most, OmegaConf.select(cfg, CORE_QUERIES, default=0)),
    }


def _check_object_sizes(sizes: object, classes: Classes) -> None:
    fits = isinstance(sizes, Sequence) and len(sizes) == len(classes)
    if not (fits and all(isinstance(size, int | float) and size > 0 for size in cast(Sequence, sizes))):
        raise UserError(f"{_OBJECT_SIZES} must list a size in pixels for each of {list(classes.names)}; got {sizes}.")


def _measure_levels(cfg: DictConfig, records: Sequence[Record]) -> None:
    """One stretch for all images of more than 8 bits, so that a value always looks the same."""
    if deep := _deep_samples(records, cfg.model.preprocessing.bands):
        low, high = cfg.dataset.levels = measure_levels(deep)
        logger.info(f"Images have more than 8 bits: {low:g} becomes black and {high:g} white (dataset.levels).")


def _deep_samples(records: Sequence[Record], bands: Sequence[int] | None) -> list[np.ndarray]:
    samples = []
    for record in statistics.spread_over(records, _IMAGES_TO_SAMPLE):
        with suppress(UnreadableImage):  # Training names such an image when it meets it.
            samples.append(sample_deep_values(record["file_name"], BandSelection(bands=bands)))
    return [sample.reshape(-1, 3)[:: len(samples)] for sample in samples if sample is not None]


def _room(sides: np.ndarray) -> float:
    """The crop that nine objects in ten need. Beyond the usual one, more steps teach more than more room does."""
    large = np.quantile(sides.max(1), statistics.FITTING_SHARE)
    return max(min(2 * large, _USUAL_CROP), 1.2 * large)


def _crop_size(sides: np.ndarray) -> int:
    return int(np.clip(32 * np.ceil(_room(sides) / 32), *_CROPS))


def _anchor_size(sides: np.ndarray) -> float:
    """The finest level's anchor suits the small objects."""
    return float(np.clip(np.quantile(np.sqrt(sides.prod(1)), 0.25).round(), *_ANCHORS))


def _candidates(cfg: DictConfig) -> int:
    return OmegaConf.select(cfg, MOST_QUERIES, default=cfg.model.queries.num_queries)


def _length(cfg: DictConfig) -> int:
    """Every run takes about as long as the config's own steps do with the usual crop and 60 queries."""
    # On a CPU a step has a fixed cost, one for pixels and one for queries.
    cost = 0.3 + 0.55 * (cfg.dataset.crop_size / _USUAL_CROP) ** 2 + 0.15 * _candidates(cfg) / 60
    return 100 * max(round(cfg.train.max_iter / cost / 100), 1)


def _reading(loader: DictConfig, records: Sequence[Record]) -> dict[str, int]:
    """Decoding a photo takes far longer than a step on its crop. So keep them all, or else use each for a while."""
    pixels = np.mean(list(map(_pixels, records)))
    room = _CACHE_BYTES / max(loader.get("num_workers", 0), 1) / (3 * pixels)
    steps = 1 if room >= len(records) else int(np.clip(np.ceil(pixels / _PIXELS_DECODED_PER_CROP), *_STEPS_PER_IMAGE))
    cached = max(int(min(room, len(records))), loader.total_batch_size)
    return {_CACHED_IMAGES: cached, "dataloader.train.steps_per_image": steps}


def _pixels(record: Record) -> int:
    return record.get("height", 1000) * record.get("width", 1000)
