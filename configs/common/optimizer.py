"""AdamW with the rates of the paper's table 8."""

import torch
from detectron2.config import LazyCall as L

from dome_detr_d2.solver import parameter_groups


def _adamw(lr, backbone_lr, weight_decay):
    params = L(parameter_groups)(backbone_lr=backbone_lr)  # Training adds the model.
    return L(torch.optim.AdamW)(params=params, lr=lr, betas=(0.9, 0.999), weight_decay=weight_decay, fused=True)


optimizer_s = _adamw(lr=2e-4, backbone_lr=1e-4, weight_decay=1e-4)
optimizer_m = _adamw(lr=2e-4, backbone_lr=2e-5, weight_decay=1e-4)
optimizer_l = _adamw(lr=2.5e-4, backbone_lr=1.25e-5, weight_decay=1.25e-4)
