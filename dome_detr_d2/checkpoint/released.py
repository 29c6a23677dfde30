"""The adapter for the authors' released checkpoints. No other file knows their tensors' names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..errors import UserError
from ..modeling.tiling.preprocessing import Preprocessing
from ..structures.classes import AITOD_CLASSES, VISDRONE_CLASSES, Classes
from .checkpoint import Checkpoint, has_class_rows


@dataclass(frozen=True)
class _Benchmark:
    classes: Classes
    num_queries: int
    max_queries: int
    largest_image: int


_BY_LOGITS = {9: _Benchmark(AITOD_CLASSES, 300, 1500, 800), 12: _Benchmark(VISDRONE_CLASSES, 250, 500, 2000)}
_BY_STEM = {16: ("b0", 64, 1), 24: ("b2", 128, 2), 32: ("b4", 128, 3)}  # HGNetv2, and the GELAN blocks' size.
_INPUT_SIZE = 800

# Constants that are in our formulas, and a head that feeds nothing.
_UNUSED = re.compile(r"\.(up|reg_scale|num_points_scale)$|\.regression_head\.")

# Applied in order, each to the result of those before it.
_RENAMES = [
    (r"^backbone\.stages\.", "backbone.stages_"),
    (r"^backbone\.", "backbone.body."),
    (r"^(encoder\..*)\.conv\.weight$", r"\1.weight"),
    (r"^encoder\.input_proj\.", "projections."),
    # DeFE
    (r"^encoder\.DeFE\.", "neck.defe."),
    (r"defe\.conv1\.0\.", "defe.entry."),
    (r"defe\.layers\.[01]\.", "context.0."),
    (r"defe\.layers\.[23]\.", "context.1."),
    (r"defe\.layers\.[45]\.", "context.2."),
    (r"defe\.layers\.6\.fc\.0\.", "gate.fc1."),
    (r"defe\.layers\.6\.fc\.2\.", "gate.fc2."),
    (r"defe\.layers\.[78]\.", "detail.0."),
    (r"defe\.layers\.(9|10)\.", "detail.1."),
    (r"((?:context|detail)\.\d)\.(\w+)$", r"\1.norm.\2"),
    (r"density_head\.0\.", "head."),
    (r"density_head\.2\.", "output."),
    # MWAS
    (r"^encoder\.mwas_processor\.", "neck.mwas."),
    (r"rel_pos_encoder\.0\.", "position_embedding.layers.0."),
    (r"rel_pos_encoder\.2\.", "position_embedding.layers.1."),
    (r"window_encoder\.layers\.0\.", "encoder."),
    # The hybrid encoder
    (r"^encoder\.encoder\.0\.layers\.0\.", "neck.fusion.encoder."),
    (r"^encoder\.lateral_convs\.", "neck.fusion.laterals."),
    (r"^encoder\.downsample_convs\.(\d)\.0\.cv1\.", r"neck.fusion.downsamples.\1.0."),
    (r"^encoder\.downsample_convs\.(\d)\.0\.cv2\.", r"neck.fusion.downsamples.\1.1."),
    (r"^encoder\.fpn_blocks\.", "neck.fusion.top_down."),
    (r"^encoder\.pan_blocks\.", "neck.fusion.bottom_up."),
    (r"\.cv1\.", ".entry."),
    (r"\.cv2\.", ".first."),
    (r"\.cv3\.", ".second."),
    (r"\.cv4\.", ".output."),
    (r"\.(first|second)\.0\.conv1\.", r".\1.main."),
    (r"\.(first|second)\.0\.conv2\.", r".\1.bypass."),
    (r"\.0\.(bottlenecks\.\d)\.conv1\.", r".\1.wide."),
    (r"\.0\.(bottlenecks\.\d)\.conv2\.", r".\1.narrow."),
    (r"\.(first|second)\.1\.", r".\1.output."),
    # Query selection and denoising
    (r"^decoder\.enc_output\.proj\.", "queries.embed.0."),
    (r"^decoder\.enc_output\.norm\.", "queries.embed.1."),
    (r"^decoder\.enc_score_head\.", "queries.class_head."),
    (r"^decoder\.enc_bbox_head\.", "queries.box_head."),
    (r"^decoder\.denoising_class_embed\.", "denoiser.class_embedding."),
    # Decoder
    (r"^decoder\.decoder\.", "decoder."),
    (r"\.query_pos_head\.", ".position."),
    (r"\.pre_bbox_head\.", ".pre_box_head."),
    (r"\.dec_bbox_head\.", ".edge_heads."),
    (r"\.dec_score_head\.", ".class_heads."),
    (r"\.lqe_layers\.(\d+)\.reg_conf\.", r".quality_heads.\1.mlp."),
    (r"\.cross_attn\.sampling_offsets\.", ".sampler.offsets."),
    (r"\.cross_attn\.attention_weights\.", ".sampler.weights."),
    (r"\.gateway\.gate\.", ".gate."),
    (r"\.gateway\.norm\.", ".gate_norm."),
    # Transformer layers, wherever they are
    (r"\.self_attn\.in_proj_", ".attention.qkv."),
    (r"\.self_attn\.out_proj\.", ".attention.output."),
    (r"\.linear1\.", ".feedforward.layers.0."),
    (r"\.linear2\.", ".feedforward.layers.1."),
    (r"\.norm1\.", ".attention_norm."),
    (r"\.norm[23]\.", ".feedforward_norm."),
]


def our_name(key: str) -> str:
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


def convert_weights(state: dict[str, Tensor], category_ids: Sequence[int]) -> dict[str, Tensor]:
    """The tensors under our names. The authors' logit i is category id i, and only `category_ids` are kept."""
    weights = {our_name(key): value for key, value in state.items() if not _UNUSED.search(key)}
    weights |= {key: value[..., None, None] for key, value in weights.items() if re.search(r"gate\.fc\d\.weight", key)}
    return {key: value[list(category_ids)] if has_class_rows(key) else value for key, value in weights.items()}


def from_released(contents: dict[str, Any], source: str, annotated: Classes | None) -> Checkpoint:
    """The size, the decoder's depth and the benchmark all follow from the tensors' shapes."""
    try:
        state = contents["ema"]["module"] if contents.get("ema") else contents["model"]
        stem, logits = len(state["backbone.stem.stem1.conv.weight"]), len(state["decoder.enc_score_head.weight"])
    except (KeyError, TypeError) as error:
        raise UserError(f"{source} is neither one of our checkpoints nor one of Dome-DETR's authors'.") from error
    if stem not in _BY_STEM or logits not in _BY_LOGITS:
        raise UserError(
            f"{source} is in the authors' format, but with a stem of {stem} channels and {logits} logits it is none "
            "of the released models: S, M or L for AI-TOD (9 logits) or VisDrone (12)."
        )
    benchmark = _BY_LOGITS[logits]
    classes = benchmark.classes
    if classes is AITOD_CLASSES and annotated is not None and _numbers_aitod_from_one(annotated):
        classes = Classes(classes.names, tuple(range(1, len(classes) + 1)))

    layers = sum(bool(re.fullmatch(r"decoder\.dec_score_head\.\d+\.weight", key)) for key in state)
    try:
        weights = convert_weights(state, list(map(int, classes.ids)))
    except IndexError as error:
        raise UserError(f"{source} is inconsistent: its class heads differ in size.") from error
    return Checkpoint(
        weights=weights,
        architecture=_architecture(*_BY_STEM[stem], layers, benchmark),
        classes=classes,
        preprocessing=Preprocessing(size=_INPUT_SIZE, stretch=True, tile=benchmark.largest_image, overlap=0.25),
        source=source,
    )


def _architecture(backbone: str, hidden: int, depth: int, layers: int, benchmark: _Benchmark) -> dict[str, Any]:
    def part(name: str, /, **arguments: Any) -> dict[str, Any]:
        return {"part": name, **arguments}

    attention = {"embed_dim": 256, "heads": 8, "feedforward": 1024}
    heads = {"embed_dim": 256, "num_classes": len(benchmark.classes)}
    paqi = part("PAQI", max_queries=benchmark.max_queries, min_iou=0.4, max_iou=0.9, nms_rule="released")
    return heads | part(
        "DomeDETR",
        backbone=part("TimmBackbone", name=f"hgnetv2_{backbone}.ssld_stage1_in22k_in1k", weights="random"),
        neck=part(
            "Neck",
            defe=part("DeFE", embed_dim=256, absolute=False),
            windows=part("WindowSelector", size=10, threshold=0.05, step=0.01, spread=True),
            mwas=part("MWAS", **attention),
            fusion=part("HybridEncoder", **attention, hidden=hidden, depth=depth),
        ),
        queries=part(
            "QuerySelector", **heads, num_queries=benchmark.num_queries, anchor_size=40.0, border=8.0, paqi=paqi
        ),
        decoder=part("Decoder", **attention | heads, num_layers=layers),
        duplicate_iou=None,
    )


def _numbers_aitod_from_one(annotated: Classes) -> bool:
    places = annotated.find_in(AITOD_CLASSES)
    return all(
        place is not None and category == place + 1 for category, place in zip(annotated.ids, places, strict=True)
    )
