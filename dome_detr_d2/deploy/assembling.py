"""Puts traced graphs together as one that takes a whole frame. Each keeps its name as a prefix: see `part_of`."""

import copy
import math
from collections.abc import Sequence

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto, helper, numpy_helper, parser
from onnxscript import ir

from ..modeling.structures import RawOutputs, Size
from ..modeling.tiling.network import BATCH_PIXELS
from .frames import BLANKS

_FOUND = RawOutputs._fields
_PLAN = ("image", "tiles", "cores", "neighbours")

# Not a counted loop, which OpenVINO runs past its end.
_BEFORE = """
    before () => () {{
        count = Size(image)
        first = Constant<value_ints = [{blanks}]>()
        has_any = Less(first, count)
    }}"""
_BODY = """
    batch (int64 round, bool[1] go, int64[1] start) => (bool[1] go_on, int64[1] end) {{
        step = Constant<value_ints = [{at_once}]>()
        end = Add(start, step)
        go_on = Less(end, count)
        some_images = Slice(image, start, end)
        some_tiles = Slice(tiles, start, end)
    }}"""


def assemble(parts: dict[str, ModelProto], size: Size, budget: int) -> ModelProto:
    """Runs the `parts` scan (if there is one), plan, cut and network for a batch of tiles at a time, and join."""
    at_once = max(BATCH_PIXELS["cpu"] // math.prod(size), 1)
    network = parts["network"]
    kinds = {value.name: value.type.tensor_type.elem_type for value in network.graph.output}
    shapes = dict(zip(_FOUND, [(budget, 4), (budget,), (budget,), (), (), ()], strict=True))

    def so_far(stage: str) -> list[ValueInfoProto]:
        return [helper.make_tensor_value_info(f"{x}_{stage}", kinds[x], [None, *shapes[x]]) for x in _FOUND]

    body = parser.parse_graph(_BODY.format(at_once=at_once))
    body.input.extend(so_far("before"))
    body.output.extend(so_far("after"))
    _append(body, parts, "cut", ["images", "some_images", "some_tiles"], ["pixels"])
    _append(body, parts, "network", ["pixels"], _named("new"))
    body.node.extend(helper.make_node("Concat", [f"{x}_before", f"{x}_new"], [f"{x}_after"], axis=0) for x in _FOUND)

    main = parser.parse_graph("frame (uint8[batch, height, width, 3] images) => () {}")
    if density := ["density"] if "scan" in parts else []:
        maps = [*density, "sizes"][: len(parts["scan"].graph.output)]  # Only `Predictor` reads the sizes.
        _append(main, parts, "scan", ["images"], maps)
    _append(main, parts, "plan", ["images", *density], _PLAN)
    main.node.extend(parser.parse_graph(_BEFORE.format(blanks=BLANKS)).node)
    carried = ["first", *_named("blank")], ["last", *_named("by_tile")]
    main.node.append(helper.make_node("Loop", ["", "has_any", *carried[0]], carried[1], body=body))
    _append(main, parts, "join", ["images", *_PLAN, *_named("by_tile")], _FOUND)
    for x in _FOUND:
        blank = np.zeros((BLANKS, *shapes[x]), helper.tensor_dtype_to_np_dtype(kinds[x]))
        main.initializer.append(numpy_helper.from_array(blank, f"{x}_blank"))
        main.output.append(helper.make_tensor_value_info(x, kinds[x], ("batch", "detections", 4)[: blank.ndim]))
    return helper.make_model(main, opset_imports=network.opset_import, ir_version=network.ir_version)


def _append(
    graph: GraphProto, parts: dict[str, ModelProto], name: str, inputs: Sequence[str], outputs: Sequence[str]
) -> None:
    part = _with_prefix(parts[name].graph, f"{name}/")
    for given, own in zip(inputs, part.input, strict=True):
        graph.node.append(helper.make_node("Identity", [given], [own.name]))
    graph.node.extend(part.node)
    for own, wanted in zip(part.output, outputs, strict=True):
        graph.node.append(helper.make_node("Identity", [own.name], [wanted]))
    graph.initializer.extend(part.initializer)
    for value in (*part.input, *part.output):
        graph.value_info.append(value)
        for length in graph.value_info[-1].type.tensor_type.shape.dim:
            length.ClearField("dim_param")  # Each trace has its own meaning for a name.


def _with_prefix(proto: GraphProto, prefix: str) -> GraphProto:
    """`onnx.compose` would miss a loop's references to the weights outside it."""
    graph = ir.serde.deserialize_graph(copy.deepcopy(proto))  # Or renaming would reach its weights.
    nodes = list(graph.all_nodes())
    for value in {*graph.inputs, *graph.initializers.values(), *(x for node in nodes for x in node.outputs)}:
        value.name = value.name and prefix + value.name
    for i, node in enumerate(nodes):
        node.name = f"{prefix}{i}"
    return ir.to_proto(graph)


def _named(stage: str) -> list[str]:
    return [f"{name}_{stage}" for name in _FOUND]
