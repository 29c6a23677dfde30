"""D-FINE's losses, each for every query at once and before any mask or normaliser."""

import torch
from torch import Tensor
from torch.nn import functional as F

_TEMPERATURE = 5.0


def class_loss(logits: Tensor, target: Tensor, is_true: Tensor, focal: bool) -> Tensor:
    """The varifocal loss (VFL) if `focal`, and else binary cross-entropy, summed over the classes (..., K).

    The `target` is the box's IoU for a matched query's true class, and zero elsewhere.
    """
    weight = torch.where(is_true, target, 0.75 * logits.detach().sigmoid().square()) if focal else None
    return F.binary_cross_entropy_with_logits(logits, target, weight, reduction="none").sum(-1)


def fgl_loss(edges: Tensor, below: Tensor, share: Tensor) -> Tensor:
    """Fine-grained localization loss (L, B, Q): the distribution focal loss, summed over the four edges.

    Args:
        edges: logits (L, B, Q, 4, bins).
        below, share: (B, Q, 4), from `EdgeBins.encode`.
    """
    bins = torch.stack([below, below + 1], dim=-1).expand(len(edges), -1, -1, -1, -1)
    shares = torch.stack([1 - share, share], dim=-1)
    return -(edges.log_softmax(-1).gather(-1, bins) * shares).sum((-2, -1))


def ddf_loss(edges: Tensor) -> Tensor:
    """Decoupled distillation focal loss (L - 1, B, Q): the KL divergence of each layer's edges from the last's."""
    softened = (edges / _TEMPERATURE).log_softmax(-1)
    students, teacher = softened[:-1], softened[-1].detach()
    return _TEMPERATURE**2 * (teacher.exp() * (teacher - students)).sum(-1).mean(-1)
