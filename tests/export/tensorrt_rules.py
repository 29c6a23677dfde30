"""What TensorRT 10 takes of ONNX, as far as we can tell without running it.

The rules rest on three sources:
- [API] the docstrings of TensorRT 10.13's Python bindings;
- [parser] the checks' messages in NVIDIA's ONNX parser, as built for TensorRT-RTX 1.7;
- [manual] onnx-tensorrt's operators.md and TensorRT's operator manual, from memory, as are the table's types.

The table has only operators that an export may need. Look one up in operators.md before you add it.
"""

from collections.abc import Iterator

import onnx
from onnx import TensorProto as Type
from onnx import helper, numpy_helper

FLOATS, BOOLEANS = {Type.FLOAT}, {Type.BOOL}
NUMBERS = FLOATS | {Type.INT32, Type.INT64}
ANY = NUMBERS | BOOLEANS

# The types of an operator's first input. No operator here has a shape that depends on the data, as NonZero has.
_TABLE = [
    (FLOATS, "AveragePool BatchNormalization Conv Gemm GridSample LayerNormalization MatMul MaxPool Resize"),
    (FLOATS, "Cos Erf Exp Floor Log Pow QuantizeLinear Reciprocal Relu Sigmoid Sin Softmax Sqrt"),
    (NUMBERS, "Abs Add Clip Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg Sub"),
    (NUMBERS, "ArgMax ConstantOfShape Pad ReduceMax ReduceMean ReduceSum ScatterElements TopK"),
    (BOOLEANS, "And Not Or Where Xor"),
    (ANY, "CastLike Concat Expand Gather GatherElements GatherND Identity Loop"),
    (ANY, "Reshape Slice Split Squeeze Transpose Trilu Unsqueeze"),
    (ANY | {Type.UINT8}, "Cast"),  # [API] uint8 is only for a network's input that is cast at once.
    ({Type.INT8}, "DequantizeLinear"),  # [API] So no int32 bias.
]
OPERATORS = {name: types for types, names in _TABLE for name in names.split()}
ATTRIBUTES = {
    ("BatchNormalization", "training_mode"): [0],  # [parser]
    ("GridSample", "mode"): [b"bilinear", b"nearest", b"bicubic"],  # [manual]
    ("GridSample", "padding_mode"): [b"zeros", b"border", b"reflection"],  # [manual]
    ("MaxPool", "dilations"): [[1, 1]],  # [parser]
    ("Pad", "mode"): [b"constant", b"reflect", b"edge"],  # [manual]
    # [parser], all four.
    ("Resize", "antialias"): [0],
    ("Resize", "keep_aspect_ratio_policy"): [b"stretch"],
    ("Resize", "mode"): [b"nearest", b"linear", b"cubic"],
    ("Resize", "coordinate_transformation_mode"): [
        b"half_pixel",
        b"pytorch_half_pixel",
        b"asymmetric",
        b"align_corners",
    ],
    ("ScatterElements", "reduction"): [b"none", b"add", b"mul", b"max", b"min"],  # [parser]
    ("TopK", "sorted"): [1],  # [API]
}
CONSTANT_INPUTS = {"TopK": [1], "QuantizeLinear": [1, 2], "DequantizeLinear": [1, 2]}  # [API]; K for fixed shapes.
LARGEST_K, LARGEST_RANK = 3840, 8  # [API]


def objections(model: onnx.ModelProto) -> list[str]:
    """Each way in which a node breaks a rule."""
    return sorted(set(_in_graph(model.graph, {}, {}, model.opset_import)))


def _in_graph(graph, outer_types, outer_constants, opsets) -> Iterator[str]:
    """Infers each node's types afresh, as a file says little about those in a loop's body."""
    constants = outer_constants | {tensor.name: tensor for tensor in graph.initializer}
    types = {value.name: value.type for value in graph.input} | outer_types
    types |= {name: helper.make_tensor_type_proto(c.data_type, c.dims) for name, c in constants.items()}
    for node in graph.node:
        if node.domain or node.op_type not in OPERATORS:
            yield f"{node.op_type} is not in the table"
            return
        inputs = [name for name in node.input if name]
        if node.op_type == "Loop":
            yield from _in_loop(node, types, constants, opsets)
        else:
            schema = onnx.defs.get_schema(node.op_type, opsets[0].version)
            known = {name: constants[name] for name in inputs if name in constants}
            types |= onnx.shape_inference.infer_node_outputs(schema, node, {i: types[i] for i in inputs}, known)
        if (given := types[inputs[0]].tensor_type.elem_type) not in OPERATORS[node.op_type]:
            yield f"{node.op_type} reads {Type.DataType.Name(given)}"
        for problem in (*_of_arguments(node, types, constants), *_of_outputs(node, types)):
            yield f"{node.op_type} {problem}"
    outer_types |= {value.name: types[value.name] for value in graph.output}


def _in_loop(node, types, constants, opsets) -> Iterator[str]:
    """[manual] What a loop carries keeps its shape. [parser] Scan outputs need a fixed number of rounds."""
    body, carried = helper.get_node_attr_value(node, "body"), [types[name] for name in node.input[2:]]
    inner = types | {value.name: kind for value, kind in zip(body.input[2:], carried, strict=True)}
    yield from _in_graph(body, inner, constants, opsets)
    if [inner.get(value.name) for value in body.output[1:]] != carried:
        yield "Loop has scan outputs, or changes the shape of what it carries"
    types |= dict(zip(node.output, carried, strict=False))


def _of_arguments(node, types, constants) -> Iterator[str]:
    for attribute in node.attribute:
        allowed = ATTRIBUTES.get((node.op_type, attribute.name))
        if allowed and (value := helper.get_attribute_value(attribute)) not in allowed:
            yield f"has {attribute.name} {value}"
    arguments = [constants.get(node.input[i]) for i in CONSTANT_INPUTS.get(node.op_type, [])]
    if any(argument is None for argument in arguments):
        yield "has an argument that is not constant"
    elif node.op_type == "TopK" and numpy_helper.to_array(arguments[0]).max() > LARGEST_K:
        yield f"keeps more than {LARGEST_K}"
    elif node.op_type.endswith("uantizeLinear") and numpy_helper.to_array(arguments[1]).any():
        yield "has a zero point other than 0"  # [API]


def _of_outputs(node, types) -> Iterator[str]:
    for tensor in (types[name].tensor_type for name in node.output):
        if tensor.elem_type not in ({Type.INT8} if node.op_type == "QuantizeLinear" else ANY):
            yield f"writes {Type.DataType.Name(tensor.elem_type)}"
        if not tensor.HasField("shape") or not all(length.HasField("dim_value") for length in tensor.shape.dim):
            yield "writes a shape that is not fixed"
        if len(tensor.shape.dim) > LARGEST_RANK:
            yield f"writes more than {LARGEST_RANK} axes"
