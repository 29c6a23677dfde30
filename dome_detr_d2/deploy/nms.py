"""The NMS loop in ONNX operators, since the exporter cannot trace it."""

# This is ONNX Script, which is compiled and whose types are not Python's.
# mypy: ignore-errors

import onnx
from onnxscript import BOOL, FLOAT, script
from onnxscript import opset18 as op

OPSET = op.version


@script()
def survivors(removes: BOOL) -> BOOL:
    """The loop of ops/nms.py, on the whole matrix instead of a list of pairs, so that its shapes are fixed."""
    later = op.Trilu(op.Cast(removes, to=FLOAT.dtype), 1)
    alive = op.Cast(op.ReduceSum(later, [1]) == 0.0, to=FLOAT.dtype)
    changed = op.Constant(value=onnx.helper.make_tensor("true", BOOL.dtype, [], [True]))
    while changed:
        survivors = op.Cast(op.MatMul(alive, later) == 0.0, to=FLOAT.dtype)
        changed = op.ReduceMax(op.Abs(survivors - alive), keepdims=0) > 0.0
        alive = op.Identity(survivors)
    return op.Squeeze(alive, [1]) > 0.0
