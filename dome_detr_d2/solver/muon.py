"""Muon (Jordan et al., 2024), which learns much faster than AdamW in short runs from random weights.

PyTorch's own takes no convolutions. timm's works on one matrix at a time and in bfloat16, which most CPUs emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_QUINTIC, _ROUNDS = (3.4445, -4.775, 2.0315), 5
_ADAMS_STEP = 0.2  # The usual root mean square of AdamW's update, to which Muon's is scaled.


class Muon(torch.optim.AdamW):
    """Matrices and convolutions step along their orthogonalised momentum. Vectors and depthwise kernels use AdamW.

    Args:
        matrix_gain: the matrices' rate as a multiple of their group's.
    """

    def __init__(
        self,
        params: Iterable[Any],
        *,
        lr: float,
        matrix_gain: float,
        weight_decay: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        groups = [
            group | {"params": chosen, "matrices": matrices}
            for group in params
            for matrices in (False, True)
            if (chosen := [x for x in group["params"] if (x.ndim > 1 and min(x.shape[:2]) > 1) == matrices])
        ]
        super().__init__(groups, lr=lr, betas=(betas[0], betas[1]), eps=eps, weight_decay=weight_decay, fused=True)
        self.matrix_gain = matrix_gain

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group["matrices"]]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in (group for group in groups if group["matrices"]):
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                by_shape[len(parameter), parameter.shape[1:].numel()].append(parameter)
            for shape, parameters in by_shape.items():
                self._step_matrices(parameters, shape, group)

    def _step_matrices(self, parameters: list[Tensor], shape: tuple[int, int], group: dict[str, Any]) -> None:
        ahead, decay, rate = [], group["betas"][0], self.matrix_gain * group["lr"]
        for parameter in parameters:
            if (gradient := parameter.grad) is None:
                gradient = torch.zeros_like(parameter)
            if not (state := self.state[parameter]):
                state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(parameter))  # AdamW's loader wants a step.
            ahead.append(gradient.lerp(state["exp_avg"].lerp_(gradient, 1 - decay), decay).reshape(shape))  # Nesterov.
        updates = [x.reshape(parameters[i].shape) for i, x in enumerate(orthogonalize(torch.stack(ahead)))]
        torch._foreach_mul_(parameters, 1 - rate * group["weight_decay"])
        torch._foreach_add_(parameters, updates, alpha=-rate * _ADAMS_STEP * max(shape) ** 0.5)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Newton-Schulz rounds that bring the singular values of each of (matrices, rows, columns) near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x, (a, b, c) = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12), _QUINTIC
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
