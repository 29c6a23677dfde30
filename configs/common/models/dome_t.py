"""Dome-DETR-T: not in the paper. The same design, small enough to train from random weights on a CPU."""

from detectron2.config import LazyCall as L

from dome_detr_d2.config import default
from dome_detr_d2.modeling import SlimHGNetV2

from ..crops import learn_quickly
from .dome_s import model

model.embed_dim = default(64)
model.backbone = L(SlimHGNetV2)(
    stem=default(32), hidden=default([32, 48, 64, 96]), outputs=default([48, 96, 192, 256]), depth=default(3)
)
model.neck.fusion.hidden = default(16)
model.decoder.update(heads=4, feedforward=128, num_layers=default(2))
model.queries.update(num_queries=10, anchor_size=16.0)
model.queries.paqi.max_queries = 60
learn_quickly(model)
