import torch
from detectron2.config import LazyCall as L

from dome_detr_d2.engine.optimizer import parameter_groups

optimizer = L(torch.optim.AdamW)(
    params=L(parameter_groups)(backbone_lr=1e-4),  # Training adds the model.
    lr=2e-4,
    betas=(0.9, 0.999),
    weight_decay=1e-4,
    fused=True,
)
