"""Dome-DETR-N: not in the paper. T's queries and losses, behind the convolutions that a CPU runs fastest."""

from detectron2.config import LazyCall as L

from dome_detr_d2.config import default
from dome_detr_d2.modeling import PlainNet, TopDownFusion

from .dome_t import model

model.embed_dim = default(48)
model.backbone = L(PlainNet)(channels=default([24, 48, 64, 96]), depths=default([1, 2, 2, 1]))
model.neck.defe.channels = default(24)
model.neck.mwas = default(None)
model.neck.fusion = L(TopDownFusion)(embed_dim="${...embed_dim}", hidden=default(24))
