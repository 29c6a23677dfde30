"""Turns an export's convolutions into int8. Attention, scores and all box arithmetic stay in float32."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from ..data.datasets.records import Record
from ..data.datasets.statistics import spread_over
from ..data.mapper import read_sample
from ..io.zooming import zoom_of_file
from ..modeling.tiling.grid import Tiling
from ..modeling.tiling.preprocessing import Preprocessing, as_size
from .quiet import without_warnings

_CALIBRATION_PIXELS, _MOST_TILES = 32 * 800**2, 256
# TensorRT takes only int8 with zero points of 0, and float biases. That costs a ReLU's output one bit, and ONNX
# Runtime runs it more slowly, so only static files get it.
_FOR_TENSORRT = {"ActivationSymmetric": True, "QuantizeBias": False, "OpTypesToExcludeOutputQuantization": ["Conv"]}


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, tiles: Iterator[np.ndarray]) -> None:
        self.inputs = ({"images": tile[None]} for tile in tiles)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.inputs, None)


def calibration_tiles(records: Sequence[Record], preprocessing: Preprocessing) -> Iterator[np.ndarray]:
    """Each image's most crowded tile: tiny objects set the ranges that matter, and most tiles have none."""
    height, width = as_size(preprocessing.size)
    for record in spread_over(records, min(_CALIBRATION_PIXELS // (height * width) + 1, _MOST_TILES)):
        sample = read_sample(record, preprocessing)
        sample = sample.zoomed(zoom_of_file(preprocessing.resolution, record["file_name"]))
        tiles = Tiling.of(sample.image.shape, preprocessing.tile, preprocessing.overlap).tiles
        corners = spread_over(sample.boxes, 1000)[:, None, :2]
        x0, y0, x1, y1 = tiles[((tiles[:, :2] <= corners) & (corners < tiles[:, 2:])).all(2).sum(0).argmax()]
        yield preprocessing(sample.image[y0:y1, x0:x1])[0]


def quantize(model: onnx.ModelProto, tiles: Iterator[np.ndarray], *, static: bool = False) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder, without_warnings():
        source, folded, result = (Path(folder) / f"{name}.onnx" for name in ("source", "folded", "result"))
        onnx.save(model, source)
        # Some weights are parts of larger ones, and must become constants of their own.
        quantization.quant_pre_process(source, folded, skip_symbolic_shape=True)
        quantization.quantize_static(
            folded,
            result,
            _Calibration(tiles),
            op_types_to_quantize=["Conv"],
            per_channel=True,
            reduce_range=True,  # With 8-bit weights, sums overflow on CPUs without VNNI.
            activation_type=quantization.QuantType.QInt8 if static else quantization.QuantType.QUInt8,
            extra_options=dict(_FOR_TENSORRT) if static else {},
        )
        return onnx.load(result)
