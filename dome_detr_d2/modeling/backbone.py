"""Detectron2 backbones with four levels, at strides 4 to 32."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import timm
import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from timm.models import hgnet
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import UserError
from ..io.files import local_file
from ..ops.pooling import max_of_2x2
from .layers import Residual, conv_relu
from .structures import STRIDES


class ZeroPaddedStem(nn.Module):
    """HGNetv2's stem as Dome-DETR was trained: its max-pool sees zero padding, where newer timm pads with -inf."""

    def __init__(self, stem: hgnet.StemV2) -> None:
        super().__init__()
        self.stem1, self.stem2a, self.stem2b = stem.stem1, stem.stem2a, stem.stem2b
        self.stem3, self.stem4 = stem.stem3, stem.stem4

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(self.stem1(x), (0, 1, 0, 1))
        convolved = self.stem2b(F.pad(self.stem2a(x), (0, 1, 0, 1)))
        return self.stem4(self.stem3(torch.cat([max_of_2x2(x), convolved], dim=1)))


class _FourLevels(Backbone):
    """Wraps a timm feature extractor."""

    def __init__(self, body: Any) -> None:
        super().__init__()
        if isinstance(getattr(body, "stem", None), hgnet.StemV2):
            body.stem = ZeroPaddedStem(body.stem)
        self.body = body
        self._shapes = _shapes(body.feature_info.channels()[-len(STRIDES) :])

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return dict(zip(self._shapes, self.body(images)[-len(STRIDES) :], strict=True))

    def output_shape(self) -> dict[str, ShapeSpec]:
        return self._shapes


class TimmBackbone(_FourLevels):
    """Any convolutional timm model whose last four feature maps have strides 4, 8, 16 and 32.

    It takes values from 0 to 1 and normalises them as its ImageNet weights expect. HGNetv2 takes them as they are,
    as in the paper.

    Args:
        name: timm's name for it, such as `hgnetv2_b0.ssld_stage1_in22k_in1k` or `resnet18.a1_in1k`.
        weights: "imagenet" to download that name's weights, the path of a file that holds them, or "random".
    """

    pixel_mean: Tensor | None
    pixel_std: Tensor

    def __init__(self, *, name: str, weights: str) -> None:
        name = name.removeprefix("timm/")
        # Names also come from checkpoints, so those that would make timm open a URL or a folder are refused.
        if ":" in name or not timm.is_model(name):
            raise UserError(f"model.backbone.name: timm has no model called {name!r}.")
        try:
            body: Any = timm.create_model(name, features_only=True, pretrained=weights == "imagenet")
        except Exception as error:  # The hub's client, its transport and timm each raise their own kinds.
            if weights != "imagenet":
                raise UserError(f"model.backbone.name: timm cannot build {name!r} as a backbone: {error}") from error
            raise UserError(
                f"The ImageNet weights of {name} could not be downloaded ({type(error).__name__}). Fetch them from "
                f"huggingface.co/timm/{name} and set model.backbone.weights=FILE, or set "
                "model.backbone.weights=random to train without them."
            ) from error
        strides = tuple(body.feature_info.reduction())
        if strides[-len(STRIDES) :] != STRIDES:
            raise UserError(f"model.backbone.name: {name} has features at strides {strides}, not {STRIDES}.")
        if weights not in ("imagenet", "random"):
            _load_file(body, weights, name)
        super().__init__(body)
        # Buffers, so that a checkpoint keeps the values that it was trained with.
        for key in ("mean", "std"):
            values = None if name.startswith("hgnetv2") else torch.tensor(body.pretrained_cfg[key]).view(-1, 1, 1)
            self.register_buffer(f"pixel_{key}", values)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return super().forward(images if self.pixel_mean is None else (images - self.pixel_mean) / self.pixel_std)


class SlimHGNetV2(_FourLevels):
    """HGNetv2 at widths of your choice, below the published ones. It starts from random weights.

    Args:
        stem: the stem's channels.
        hidden, outputs: for each of the four stages, the channels inside and after its one block.
        depth: convolutions in a block.
    """

    def __init__(self, *, stem: int, hidden: Sequence[int], outputs: Sequence[int], depth: int) -> None:
        layout: dict[str, Any] = {"stem_type": "v2", "stem_chs": [stem, stem]}
        for i, (before, inside, after) in enumerate(zip([stem, *outputs[:-1]], hidden, outputs, strict=True)):
            light = i >= 2  # As in the published sizes, the last two stages use 5x5 depthwise convolutions.
            layout[f"stage{i + 1}"] = [before, inside, after, 1, i > 0, light, 5 if light else 3, depth]
        network = hgnet.HighPerfGpuNet(layout, num_classes=0)
        super().__init__(timm.models.FeatureListNet(network, out_indices=(0, 1, 2, 3), flatten_sequential=True))


class PlainNet(Backbone):
    """N's backbone: dense convolutions and ReLUs, from random weights. Not in the paper.

    A CPU runs these near its peak, and HGNetv2's concatenations and depthwise kernels at half of that.

    Args:
        channels, depths: for each of the four levels, its width and its number of residual convolutions.
    """

    def __init__(self, *, channels: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self._shapes = _shapes(channels)
        entries = [conv_relu(3, channels[0], 7, STRIDES[0]), *(conv_relu(*x, stride=2) for x in pairwise(channels))]
        self.stages = nn.ModuleList(
            nn.Sequential(entry, *(Residual(width) for _ in range(depth)))
            for entry, width, depth in zip(entries, channels, depths, strict=True)
        )

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return {name: (x := stage(x)) for name, stage in zip(self._shapes, self.stages, strict=True)}

    def output_shape(self) -> dict[str, ShapeSpec]:
        return self._shapes


def _shapes(channels: Sequence[int]) -> dict[str, ShapeSpec]:
    return {f"res{i + 2}": ShapeSpec(channels=width, stride=STRIDES[i]) for i, width in enumerate(channels)}


def _load_file(body: nn.Module, path: str, name: str) -> None:
    """Loads every tensor of `body`. timm's own loader lets missing ones pass when it builds a feature extractor."""
    file = local_file(path, "model.backbone.weights")
    try:
        found = timm.models.load_state_dict(file, weights_only=True)
        # A feature extractor calls `stages.0` `stages_0`.
        found = {key.replace("_", "."): value for key, value in found.items()}
    except Exception as error:  # Each format's reader has its own kinds.
        raise UserError(f"model.backbone.weights: {path} is not a file of plain PyTorch weights.") from error
    state = body.state_dict()
    for key, expected in state.items():
        tensor = found.get(key.replace("_", "."), expected if key.endswith("num_batches_tracked") else None)
        if not isinstance(tensor, Tensor) or tensor.shape != expected.shape:
            raise UserError(
                f"model.backbone.weights: {path} does not fit {name}: {key} is missing or differs in shape."
            )
        if not tensor.isfinite().all():
            raise UserError(f"model.backbone.weights: {path} is damaged: {key} holds NaN or infinity.")
        state[key] = tensor
    body.load_state_dict(state)
