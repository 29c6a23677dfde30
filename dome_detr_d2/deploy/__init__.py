"""Writes a model as one ONNX file. Importing this needs the onnx extra."""

from .runtimes import import_onnxruntime, require

require("onnx", "onnxruntime", "onnxscript", extra="onnx")
import_onnxruntime()  # Before any library can import it with its telemetry on.
