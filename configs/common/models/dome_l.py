from dome_detr_d2.config import default

from .dome_s import model

model.backbone.name = "hgnetv2_b4.ssld_stage1_in22k_in1k"
model.neck.fusion.update(hidden=128, depth=3)
model.decoder.num_layers = default(6)
