"""Dome-DETR-S, in full. The other sizes state only how they differ."""

from detectron2.config import LazyCall as L

from dome_detr_d2.config import default
from dome_detr_d2.modeling import (
    DRFL,
    MWAS,
    PAQI,
    Criterion,
    Decoder,
    DeFE,
    Denoiser,
    DomeDETR,
    HungarianMatcher,
    HybridEncoder,
    Neck,
    Preprocessing,
    QuerySelector,
    TimmBackbone,
    WindowSelector,
)

model = L(DomeDETR)(
    embed_dim=256,
    num_classes=default(8),  # Training sets this from the dataset.
    backbone=L(TimmBackbone)(name="hgnetv2_b0.ssld_stage1_in22k_in1k", weights="imagenet"),
    neck=L(Neck)(
        defe=L(DeFE)(embed_dim="${...embed_dim}", absolute=default(False)),
        windows=L(WindowSelector)(size=10, threshold=0.05, step=0.01, spread=True),
        mwas=L(MWAS)(embed_dim="${...embed_dim}", heads="${...decoder.heads}", feedforward="${...decoder.feedforward}"),
        fusion=L(HybridEncoder)(
            embed_dim="${...embed_dim}",
            hidden=64,
            depth=1,
            heads="${...decoder.heads}",
            feedforward="${...decoder.feedforward}",
        ),
    ),
    queries=L(QuerySelector)(
        embed_dim="${..embed_dim}",
        num_classes="${..num_classes}",
        num_queries=300,
        anchor_size=40.0,
        border=8.0,
        paqi=L(PAQI)(max_queries=1500, min_iou=0.4, max_iou=0.9, nms_rule=default("density")),
    ),
    decoder=L(Decoder)(
        embed_dim="${..embed_dim}", num_classes="${..num_classes}", heads=8, feedforward=1024, num_layers=default(3)
    ),
    duplicate_iou=None,
    preprocessing=L(Preprocessing)(
        size="${oc.select:dataset.input_size,800}",
        stretch=default(True),
        tile=default(800),
        overlap=default(0.25),
        region_tiles=default(1),
        bands=default(None),
        levels=default(None),
        resolution=default(None),
    ),
    denoiser=L(Denoiser)(
        embed_dim="${..embed_dim}",
        num_classes="${..num_classes}",
        budget=100,
        max_objects=500,
        label_noise=0.25,
    ),
    criterion=L(Criterion)(
        matcher=L(HungarianMatcher)(class_weight=2.0, l1_weight=5.0, giou_weight=2.0),
        drfl=L(DRFL)(form="released", beta=0.3),
        weights={"vfl": 1.0, "l1": 5.0, "giou": 2.0, "fgl": 0.15, "ddf": 1.5, "drfl": 1.0},
    ),
)
