"""Traces a model into ONNX graphs of standard operators."""

import copy
import sys
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript.rewriter.pattern import RewriteRule
from torch import Tensor, nn
from torch.export import Dim

from ..modeling import DomeDETR
from ..modeling.density_pass import CELL
from ..modeling.structures import RawOutputs, Size
from ..modeling.tiling.planning import Scanner
from ..modeling.tiling.preprocessing import Preprocessing, as_size
from .frames import Cut, Join, Plan, Scan
from .nms import OPSET, survivors
from .quiet import without_warnings

# The exporter's floor division compares booleans, for which TensorRT has only And, Or and Xor.
_EQUAL_BOOLEANS = RewriteRule(
    lambda op, a, b: op.Equal(a, b),
    lambda op, a, b: op.Not(op.Xor(a, b)),
    lambda _, a, b: a.dtype == onnx.TensorProto.BOOL,
)


class _FromPixels(nn.Module):
    def __init__(self, model: DomeDETR) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        # TensorRT can do nothing with uint8 but cast it.
        return tuple(self.model.detect(images.float().permute(0, 3, 1, 2)).padded(self.model.queries.budget))


def trace(model: DomeDETR, size: Size, *, static: bool) -> onnx.ModelProto:
    """The graph of a folded model, from RGB tiles (B, height, width, 3) in uint8 to the fields of `RawOutputs`.

    Args:
        static: a batch of one, with room for every window and query. Masks then say which of them count.
    """
    network = _FromPixels(copy.deepcopy(model))
    # The tracer cannot make a size dynamic if it may be 1, so counts are padded to even and the example has two images.
    bucket = sys.maxsize if static else 2
    network.model.pad_counts(windows=bucket, queries=bucket)
    example = torch.zeros(1 if static else 2, *size, 3, dtype=torch.uint8)
    network.eval()(example)  # Fills the anchors' cache with real tensors before the tracer can fill it with its own.
    return _graph(network, [example], None if static else [{0: "batch"}], RawOutputs._fields)


def trace_around(model: DomeDETR, preprocessing: Preprocessing, scanner: Scanner | None) -> dict[str, onnx.ModelProto]:
    """The other parts of an export that takes whole frames. Without a `scanner` it has no density pass."""
    sides = [max(pair) + 37 for pair in zip(as_size(preprocessing.tile), as_size(preprocessing.size), strict=True)]
    images, parts, maps = torch.zeros(2, *sides, 3, dtype=torch.uint8), {}, []
    any_size, any_count = dict.fromkeys(range(3), Dim.DYNAMIC), {0: Dim.DYNAMIC}
    if scanner and model.density_pass is not None:
        parts["scan"] = _graph(Scan(model.density_pass), [images], [any_size])
        maps.append(torch.ones(2, *(-(-side // CELL) for side in sides)))
    parts["plan"] = _graph(
        plan := Plan(preprocessing, scanner.threshold if scanner else 0), [images, *maps], [any_size] * (1 + len(maps))
    )
    tiles = [x.contiguous() for x in plan(images, *maps)]
    parts["cut"] = _graph(Cut(preprocessing), [images, *tiles[:2]], [any_size, any_count, any_count])
    rows, counts = torch.zeros(len(tiles[0]), model.queries.budget), torch.zeros(len(tiles[0]))
    found = [torch.zeros(*rows.shape, 4), rows, rows.long(), counts.long(), counts.long(), counts]
    shapes = [any_size, [any_count] * len(tiles), [any_count] * len(found)]
    return parts | {"join": _graph(Join(preprocessing), [images, tiles, found], shapes)}


def _graph(module: nn.Module, example: list[Any], shapes: Any, outputs: Sequence[str] | None = None) -> onnx.ModelProto:
    with without_warnings():
        program = torch.onnx.export(
            module.eval(),
            tuple(example),
            input_names=["images"],
            output_names=outputs,
            dynamic_shapes=shapes,
            opset_version=OPSET,
            custom_translation_table={torch.ops.dome_detr.survivors.default: survivors},
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    _EQUAL_BOOLEANS.apply_to_model(program.model)
    ClearMetadataAndDocStringPass()(program.model)  # Each node would name the source files on this machine.
    return program.model_proto
