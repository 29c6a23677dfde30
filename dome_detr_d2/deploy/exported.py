"""An exported ONNX file as a `Network`. docs/export.md describes the format."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from ..errors import UserError
from ..io.files import PathLike, check_format_version, local_file
from ..modeling.structures import RawOutputs
from ..modeling.tiling.network import BATCH_PIXELS, require_finite
from ..modeling.tiling.planning import Scanner
from ..modeling.tiling.preprocessing import Preprocessing, as_size
from ..structures.classes import Classes
from .runtimes import open_session, require

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto

FORMAT_VERSION = 4


def is_export(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def make_metadata(
    classes: Classes, preprocessing: Preprocessing, query_budget: int, scanner: Scanner | None
) -> dict[str, str]:
    fields = {
        "format_version": FORMAT_VERSION,
        "class_names": classes.names,
        "category_ids": classes.ids,
        "preprocessing": asdict(preprocessing),
        "query_budget": query_budget,
        "density_threshold": scanner.threshold if scanner else 0,
        "size_tolerance": scanner and scanner.tolerance,
    }
    return {key: json.dumps(value) for key, value in fields.items()}


class ExportedNetwork:
    """Runs the file's tile network and density pass, so that rasters, no-data and crowds are met as by a checkpoint.

    `source` is what messages call the model.
    """

    def __init__(self, model: "ModelProto", runtime: str | None, source: object = "The export") -> None:
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        try:
            check_format_version(version := json.loads(metadata["format_version"]), FORMAT_VERSION, source)
            self.classes = Classes(*(tuple(json.loads(metadata[key])) for key in ("class_names", "category_ids")))
            self.preprocessing = Preprocessing(**json.loads(metadata["preprocessing"]))
            self.query_budget = int(metadata["query_budget"])
            threshold = json.loads(metadata["density_threshold"]) if (scan := part_of(model, "scan")) else 0
            tolerance = json.loads(metadata["size_tolerance"]) if version > 3 else None
        except (KeyError, TypeError, json.JSONDecodeError) as error:
            raise UserError(f"{source} lacks the metadata that `dome-detr export` writes: {error}.") from error
        _check_graph(model, version, source)
        is_static = any(side.HasField("dim_value") for side in model.graph.input[0].type.tensor_type.shape.dim[:1])
        self.batch_pixels = 1 if is_static else BATCH_PIXELS["cpu"]
        self._source = source
        self._session = open_session((part_of(model, "network") or model).SerializeToString(), runtime, source)
        self.scanner = None
        if scan is not None:
            self._scan = open_session(scan.SerializeToString(), runtime, source)
            self.scanner = Scanner(self._maps, threshold, tolerance)

    @classmethod
    def read(cls, path: PathLike, runtime: str | None) -> "ExportedNetwork":
        require("onnx", extra="onnx")
        import onnx
        from google.protobuf.message import DecodeError

        try:
            model = onnx.load(local_file(path, "Export"), "protobuf", load_external_data=False)
        except DecodeError as error:
            raise UserError(f"{path} is damaged or is not an ONNX file.") from error
        return cls(model, runtime, path)

    def check_tile(self, tile: int | None) -> None:
        height, width = as_size(self.preprocessing.size)
        if tile is not None and not self.preprocessing.stretch and not 0 < tile <= min(height, width):
            raise UserError(
                f"This export takes only {height} x {width} px, so neither larger tiles nor whole images. "
                "Export with another --size."
            )

    def __call__(self, tiles: np.ndarray) -> RawOutputs:
        return require_finite(RawOutputs(*map(torch.from_numpy, self._session(tiles))), self._source)

    def _maps(self, pixels: np.ndarray) -> np.ndarray:
        density, *sizes = self._scan(np.stack([pixels]))
        return np.concatenate([density, *(sizes or [np.zeros_like(density)])])


def part_of(model: "ModelProto", name: str) -> "ModelProto | None":
    """The part of that name, if `model` was assembled from one."""
    from onnx import helper

    for graph in _graphs(model):
        nodes, weights, values = (
            [x for x in items if x.name.startswith(f"{name}/")]
            for items in (graph.node, graph.initializer, graph.value_info)
        )
        if nodes:  # Only its one input and its outputs are described.
            part = helper.make_graph(nodes, name, values[:1], values[1:], weights)
            return helper.make_model(part, opset_imports=model.opset_import, ir_version=model.ir_version)
    return None


def _graphs(model: "ModelProto") -> list["GraphProto"]:
    """Its own, and those of its loops."""
    return [model.graph, *(x.g for node in model.graph.node for x in node.attribute if x.HasField("g"))]


def _check_graph(model: "ModelProto", version: int, source: object) -> None:
    from onnx import TensorProto, numpy_helper

    graph = model.graph
    outputs = RawOutputs._fields[:5] if version == 1 else RawOutputs._fields
    if [value.name for value in (*graph.input, *graph.output)] != ["images", *outputs]:
        raise UserError(f"{source} lacks the input and the outputs that `dome-detr export` writes.")
    for tensor in (tensor for own in _graphs(model) for tensor in own.initializer):
        if tensor.data_location == TensorProto.EXTERNAL:
            raise UserError(f"{source} keeps its weights in another file. Save it as one file.")
        # A runtime's ReLU may turn NaN into 0, so the outputs need not show it.
        if tensor.data_type == TensorProto.FLOAT and np.isnan(numpy_helper.to_array(tensor)).any():
            raise UserError(f"{source} is damaged: its tensor {tensor.name} holds NaN.")
