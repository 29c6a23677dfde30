"""The two ONNX runtimes behind one signature. Each is imported so that it sends no telemetry."""

import importlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
import torch

from ..errors import UserError

Session = Callable[[np.ndarray], Sequence[np.ndarray]]  # From a model's one input to its outputs.


def require(*packages: str, extra: str) -> None:
    if missing := [package for package in packages if find_spec(package) is None]:
        raise UserError(f"This needs {' and '.join(missing)}. In a clone, run: pip install '.[{extra}]'")


def import_onnxruntime() -> ModuleType:
    require("onnxruntime", extra="onnx")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime = importlib.import_module("onnxruntime")
    onnxruntime.disable_telemetry_events()
    return onnxruntime


@cache
def _openvino_core() -> Any:
    """One core for the whole process, so that its plugins and worker threads are set up once."""
    require("openvino", extra="openvino")
    # OpenVINO sends telemetry when it is imported, unless its telemetry package seems to be missing.
    telemetry = sys.modules.get("openvino_telemetry")
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino").Core()
    finally:
        del sys.modules["openvino_telemetry"]
        if telemetry is not None:
            sys.modules["openvino_telemetry"] = telemetry


def _openvino(model: bytes) -> Session:
    core = _openvino_core()
    # By default it would use bfloat16 where the CPU has it, which cannot place a tiny box.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    compiled = core.compile_model(core.read_model(model), "CPU", settings | {"ENABLE_HYPER_THREADING": True})
    return lambda images: compiled(images).to_tuple()


def _onnxruntime(model: bytes) -> Session:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Errors come as exceptions too.
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda images: session.run(None, {session.get_inputs()[0].name: images})


RUNTIMES = {"openvino": _openvino, "onnxruntime": _onnxruntime}  # The faster comes first.


def installed_runtimes() -> list[str]:
    return [name for name in RUNTIMES if find_spec(name)]


def open_session(model: bytes, runtime: str | None, source: object) -> Session:
    """`source` is what messages call the model."""
    runtime = runtime or next(iter(installed_runtimes()), "onnxruntime")
    if runtime not in RUNTIMES:
        raise UserError(f"The runtime is {runtime!r}; choose from {', '.join(RUNTIMES)}.")
    with _reporting(f"{runtime} cannot load {source}"):
        session = RUNTIMES[runtime](model)
    return _reporting(f"{runtime} cannot run {source}")(session)


@contextmanager
def _reporting(failure: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower class in common.
        # OpenVINO starts with the lines of its own source that the error passed through.
        lines = [line for line in str(error).splitlines() if line and not line.startswith("Exception from")]
        raise UserError(f"{failure}: {' '.join(lines)}") from error
