"""VisDrone's L as it trains, on any records: its loader, and its trainer step by step."""

from collections.abc import Callable, Iterator, Sequence

import torch
from detectron2.config import instantiate
from detectron2.utils.events import EventStorage
from omegaconf import DictConfig

from dome_detr_d2.config import load_config
from dome_detr_d2.data.datasets.catalog import register
from dome_detr_d2.data.datasets.records import Record
from dome_detr_d2.data.loaders import Batch
from dome_detr_d2.engine.building import build_trainer, for_training
from dome_detr_d2.modeling import DomeDETR
from dome_detr_d2.solver.ema import ModelEMA
from dome_detr_d2.structures.classes import VISDRONE_CLASSES

IMAGES = 4  # On each GPU, as in the authors' runs.


def visdrone_l(records: list[Record], *overrides: str) -> DictConfig:
    register("measured", records.copy, VISDRONE_CLASSES)
    settings = [
        "dataset.train=measured",
        "model.backbone.weights=random",
        f"dataloader.train.total_batch_size={IMAGES}",
    ]
    return load_config("visdrone/dome_l", [*settings, *overrides])


def batches(cfg: DictConfig, count: int, pin_memory: bool = False) -> Iterator[Batch]:
    """The first of a long run, which have the strong augmentation."""
    loaded = instantiate(cfg.dataloader.train).batches(start=0, stop=100 * count, seed=0, pin_memory=pin_memory)
    return (batch for _, batch in zip(range(count), loaded, strict=False))


def stepper(cfg: DictConfig, model: DomeDETR, device: str) -> Callable[[Sequence[dict]], float]:
    """Gives a function that takes one whole training step on a batch, and returns its loss."""
    model = for_training(cfg, model, torch.device(device))
    trainer = build_trainer(cfg, model, ModelEMA(model, **cfg.train.ema), iter([]))

    def step(batch: Sequence[dict]) -> float:
        trainer.batches = iter([list(batch)])
        with EventStorage() as trainer.storage:
            trainer.run_step()
        return trainer.storage.history("total_loss").latest()  # Which a skipped step lacks.

    return step
