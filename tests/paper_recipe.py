"""A config: T's sizes, trained as the paper's models are."""

from dome_detr_d2.config import load_config

_small, _paper = load_config("custom/dome_t"), load_config("ablations/paper_losses")
_small.model.neck.defe.absolute = False
_small.model.update(denoiser=_paper.model.denoiser, criterion=_paper.model.criterion)
_small.model.denoiser.update(budget=20, max_objects=20)
_small.optimizer = _paper.optimizer
globals().update(_small)
