"""A trained model as data, and the ways to get a network from it. None of them loads only a part in silence."""

import logging
import re
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..errors import UserError
from ..migrations import migrate_weights
from ..modeling import DomeDETR
from ..modeling.tiling.preprocessing import Preprocessing
from ..structures.classes import Classes
from .architecture import TRAINING_ONLY, build

logger = logging.getLogger(__name__)

_ONE_ROW_A_CLASS = re.compile(r"\.class_(head|heads\.\d+|embedding)\.(weight|bias)$")


def has_class_rows(key: str) -> bool:
    return _ONE_ROW_A_CLASS.search(key) is not None


@dataclass(kw_only=True)
class Checkpoint:
    """
    Attributes:
        weights: those to predict with, which is their moving average if training kept one.
        training: what resuming needs, if the file has it.
        scores: its evaluation, if it was kept for that.
        image_sides: by a digest of each image that it or its forerunners met, whether that was trained on or held out.
        source: what messages call this checkpoint.
    """

    weights: dict[str, Tensor]
    architecture: dict[str, Any]
    classes: Classes
    preprocessing: Preprocessing
    training: dict[str, Any] | None = None
    scores: dict[str, float] | None = None
    image_sides: dict[str, str] | None = None
    source: str = "The checkpoint"

    @property
    def has_density_pass(self) -> bool:
        return bool(self.architecture.get("density_pass"))

    def build_model(self) -> DomeDETR:
        """Without its training parts, in evaluation mode."""
        try:
            model = build(self.architecture)
        except (TypeError, KeyError, AttributeError, UserError) as error:
            raise UserError(f"{self.source} describes a model that cannot be built. {error}") from error
        self.load_into(model, self.classes)
        model.preprocessing = self.preprocessing
        return model.eval()

    def load_into(self, model: DomeDETR, classes: Classes) -> None:
        """Sets every weight of `model`, whose classes are `classes`. Those that the checkpoint lacks start afresh."""
        weights, fresh = dict(self.weights), model.state_dict()
        has_sizes = self.has_density_pass and self.architecture["density_pass"].get("sizes", False)
        for part, is_stored in {"density_pass.": self.has_density_pass, "density_pass.size_head.": has_sizes}.items():
            own = {key: x for key, x in fresh.items() if key.startswith(part)}
            if is_stored != bool(own):  # The detector depends on neither.
                weights = {key: x for key, x in weights.items() if not key.startswith(part)} | own
        if classes.names != self.classes.names:
            known = {new: old for new, old in enumerate(classes.find_in(self.classes)) if old is not None}
            for key in filter(has_class_rows, weights.keys() & fresh.keys()):
                if weights[key].shape[1:] == fresh[key].shape[1:]:
                    rows = fresh[key].to("cpu", weights[key].dtype, copy=True)
                    rows[list(known)] = weights[key][list(known.values())]
                    weights[key] = rows
            kept = [name for i, name in enumerate(classes.names) if i in known]
            new = [name for i, name in enumerate(classes.names) if i not in known]
            logger.info(f"{self.source} has other classes. Carried over by name: {kept}. Starting afresh: {new}.")
        load_whole(model, weights, self.source)
        model.classes = classes


def load_whole(model: DomeDETR, weights: dict[str, Tensor], source: str) -> None:
    """Only the parts that serve in training alone may be in one and not in the other."""
    expected = model.state_dict()
    weights = migrate_weights(weights, expected)
    fresh = {key: value for key, value in expected.items() if key.startswith(TRAINING_ONLY) and key not in weights}
    weights = fresh | {key: x for key, x in weights.items() if key in expected or not key.startswith(TRAINING_ONLY)}
    problems = {
        "missing": [key for key in expected if key not in weights],
        "not in the model": [key for key in weights if key not in expected],
        "of another shape": [
            f"{key}: {tuple(weights[key].shape)} in the file, {tuple(tensor.shape)} in the model"
            for key, tensor in expected.items()
            if key in weights and weights[key].shape != tensor.shape
        ],
    }
    if any(problems.values()):
        found = "; ".join(f"{len(keys)} {problem} (first {keys[0]})" for problem, keys in problems.items() if keys)
        raise UserError(f"{source} does not fit the model. Tensors: {found}.")
    if broken := [key for key, tensor in weights.items() if not tensor.isfinite().all()]:
        raise UserError(f"{source} is damaged: {len(broken)} of its tensors hold NaN or infinity (first {broken[0]}).")
    if fresh:
        logger.info(f"{source} lacks {', '.join(fresh)}, which only training needs and which starts afresh.")
    model.load_state_dict(weights)
