from dome_detr_d2.config import default

from .dome_s import model

model.backbone.name = "hgnetv2_b2.ssld_stage1_in22k_in1k"
model.neck.fusion.update(hidden=128, depth=2)
model.decoder.num_layers = default(4)
