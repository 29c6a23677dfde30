"""Dome-DETR-N: not in the paper. The same design, small enough to train from random weights on a CPU."""

from detectron2.config import LazyCall as L

from dome_detr_d2.modeling import SlimHGNetV2

from .dome_s import model

model.width = 64
model.backbone = L(SlimHGNetV2)(stem=16, hidden=[16, 32, 48, 64], outputs=[48, 96, 192, 256], depth=3)
model.neck.fusion.hidden = 16
model.decoder.update(heads=4, feedforward=128, num_layers=2)
model.queries.update(num_queries=30, anchor_size=16.0)
model.queries.paqi.max_queries = 100
model.denoiser.update(budget=20, max_objects=20)
