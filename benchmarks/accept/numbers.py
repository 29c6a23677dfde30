"""Whether S, M and L compute what they should, on the made-up checkpoints of the tests."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from dome_detr_d2 import Predictor
from tests.parity.comparison import CASES, Difference, inference_differences, training_differences
from tests.parity.inputs import released_state, scene

from .steps import Context, Row, measure

_MODELS = ("s_aitod", "m_visdrone", "l_visdrone")
_BEST_DETECTIONS = 100
_SCORE_TOLERANCES = {"tf32": 0.01, "bfloat16": 0.05, "float16": 0.01}


def parity(context: Context) -> Iterator[Row]:
    for model, name in CASES:
        if not context.is_small or (name == "small" and model in _MODELS):
            yield _worst(f"{model}, {name} scene", inference_differences(model, name, True, context.device))
    yield _worst("s_aitod, a training step", training_differences(context.device))


def _worst(case: str, differences: Iterable[Difference]) -> Row:
    worst = max(differences, key=lambda x: (not x.is_small, x.size / (x.tolerance or 1)))
    return measure(f"{case}: from the authors' {worst.name[-40:]}", worst.size, most=worst.tolerance)


def precisions(context: Context) -> Iterator[Row]:
    """Made-up weights choose their queries almost at random, so only the scores compare. The demo compares AP."""
    image = scene("typical")[0][..., ::-1]
    for model in _MODELS[:1] if context.is_small else _MODELS:
        torch.save({"model": released_state(model)}, path := context.folder / "model.pth")
        scores = {}
        for precision in ("float32", *(x for x in _SCORE_TOLERANCES if x != "tf32" or context.device == "cuda")):
            predictor = Predictor(path, score_threshold=0, device=context.device, precision=precision)
            scores[precision] = predictor(image).scores[:_BEST_DETECTIONS].numpy()
            if precision != "float32":
                what = f"{model} in {precision}: the {_BEST_DETECTIONS} best scores, from float32's"
                yield measure(
                    what, np.abs(scores[precision] - scores["float32"]).mean(), most=_SCORE_TOLERANCES[precision]
                )
