"""Runs a model over the config's evaluation split."""

import logging
from pathlib import Path
from typing import Any

import torch
from detectron2.config import instantiate
from detectron2.structures import Instances
from detectron2.utils import comm
from detectron2.utils.logger import log_every_n_seconds, log_first_n
from omegaconf import DictConfig

from ..data.datasets.catalog import classes_of, get_records
from ..data.loaders import Batch, EvalLoader
from ..errors import UnreadableImage, UserError
from ..evaluation import TinyObjectEvaluator
from ..io.pictures import write_picture
from ..modeling import DomeDETR
from ..structures.classes import Classes
from ..utils.precision import Precision
from ..visualization.evaluation import draw_evaluation
from .calibration import calibrate

logger = logging.getLogger(__name__)

_MOST_DOUBTS = 5  # The scores tell what they cost.


class SplitEvaluation:
    """Reads the split when it is made, so that a fault in it shows before training and not hours into it.

    Args:
        skips_unreadable: whether an image that cannot be read is reported instead of being an error.
        calibrates: whether the split also sets the threshold of the model's density pass.
    """

    def __init__(
        self,
        cfg: DictConfig,
        model: DomeDETR,
        classes: Classes,
        skips_unreadable: bool = False,
        calibrates: bool = False,
    ) -> None:
        self._calibration = (get_records(cfg.dataset.eval), get_records(cfg.dataset.train)) if calibrates else None
        self._object_sizes = cfg.dataset.get("object_sizes")
        self.skips_unreadable = skips_unreadable
        self.model = model
        model.exhaustive, model.scale = cfg.train.eval_exhaustive, cfg.train.eval_scale
        self.precision = Precision.choose(cfg.train.eval_precision, model.device)
        self.pictures = cfg.train.pictures
        self.loader, self.evaluator = instantiate(cfg.dataloader.test), instantiate(cfg.dataloader.evaluator)
        if skips_unreadable and isinstance(self.loader, EvalLoader):
            self.loader.on_unreadable = _report_skipped
        if isinstance(self.evaluator, TinyObjectEvaluator):
            self.evaluator.output_dir = self.evaluator.output_dir or str(Path(cfg.train.output_dir) / "inference")

        labelled = classes_of(cfg.dataset.eval)
        if unknown := [name for name, i in zip(labelled.names, labelled.find_in(classes), strict=True) if i is None]:
            raise UserError(f"{cfg.dataset.eval} has the classes {unknown}, but the model knows {list(classes.names)}.")
        self._label_of = torch.tensor(classes.labels_in(labelled))

    def __call__(self, is_last: bool) -> dict[str, float]:
        """The metrics in percent on the main rank, and none on the others."""
        if comm.get_world_size() > 1:
            # Without SyncBatchNorm each rank has its own statistics. The main rank's are the ones that get saved.
            for buffer in self.model.buffers():
                torch.distributed.broadcast(buffer, src=0)
        if self._calibration is not None:
            calibrate(self.model, *self._calibration, self._object_sizes)

        # Detectron2's `inference_on_dataset` fails on a rank that gets no images.
        self.evaluator.reset()
        for done, inputs in enumerate(self.loader, start=1):
            self._process(inputs)
            log_every_n_seconds(logging.INFO, f"Evaluating: batch {done} of {len(self.loader)}", n=20, name=__name__)
        metrics = self.evaluator.evaluate().get("bbox", {})
        if is_last and self.pictures and comm.is_main_process() and isinstance(self.evaluator, TinyObjectEvaluator):
            folder = Path(str(self.evaluator.output_dir)) / "pictures"
            for name, picture in draw_evaluation(self.evaluator, self.model.preprocessing):
                write_picture(picture, folder / name)
            logger.info(f"Pictures of the evaluation: {folder}")
        return metrics

    def _process(self, inputs: Batch) -> None:
        try:
            with self.precision.inference():
                outputs = list(map(self._relabel, self.model(inputs)))
        except UnreadableImage as error:  # A raster is read as it is run.
            if not self.skips_unreadable:
                raise
            if len(inputs) == 1:
                _report_skipped(error)
            for item in inputs if len(inputs) > 1 else []:
                self._process([item])
        else:
            self.evaluator.process(inputs, outputs)
            for doubt in filter(None, (output.get("doubt") for output in outputs)):
                log_first_n(logging.WARNING, doubt, _MOST_DOUBTS, name=__name__)

    def _relabel(self, output: dict[str, Any]) -> dict[str, Any]:
        """From the model's classes to the dataset's, which may be fewer or in another order."""
        found: Instances = output["instances"]
        found.pred_classes = self._label_of[found.pred_classes]
        return output | {"instances": found[found.pred_classes >= 0]}


def _report_skipped(error: UnreadableImage) -> None:
    logger.warning(f"Skipped in evaluation, so its objects count as missed. {error}")
