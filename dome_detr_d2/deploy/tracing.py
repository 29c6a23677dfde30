"""Traces a model into an ONNX graph of standard operators."""

import copy
import sys

import onnx
import torch
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript.rewriter.pattern import RewriteRule
from torch import Tensor, nn

from ..modeling import DomeDETR
from ..modeling.structures import RawOutputs, Size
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
        return tuple(self.model.detect(images.float().permute(0, 3, 1, 2)))


def trace(model: DomeDETR, size: Size, *, static: bool, metadata: dict[str, str]) -> onnx.ModelProto:
    """The graph of a folded model, from RGB images (B, height, width, 3) in uint8 to the fields of `RawOutputs`.

    Args:
        static: a batch of one, with room for every window and query. Masks then say which of them count.
    """
    network = _FromPixels(copy.deepcopy(model)).eval()
    # The tracer cannot make a size dynamic if it may be 1, so counts are padded to even and the example has two images.
    bucket = sys.maxsize if static else 2
    network.model.pad_counts(windows=bucket, queries=bucket)
    example = torch.zeros(1 if static else 2, *size, 3, dtype=torch.uint8)
    network(example)  # Fills the anchors' cache with real tensors before the tracer can fill it with its own.

    with without_warnings():
        program = torch.onnx.export(
            network,
            (example,),
            input_names=["images"],
            output_names=RawOutputs._fields,
            dynamic_shapes=None if static else [{0: "batch"}],
            opset_version=OPSET,
            custom_translation_table={torch.ops.dome_detr.survivors.default: survivors},
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    _EQUAL_BOOLEANS.apply_to_model(program.model)
    ClearMetadataAndDocStringPass()(program.model)  # Each node would name the source files on this machine.
    program.model.metadata_props.update(metadata)
    return program.model_proto
