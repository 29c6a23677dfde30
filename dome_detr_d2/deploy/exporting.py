"""Writes a model as one ONNX file, which it has checked against PyTorch."""

import copy
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.building import load_model
from ..config.loading import ConfigLike
from ..data.datasets.folder import Dataset, read_folder
from ..data.datasets.splits import split_of
from ..errors import UserError
from ..io.files import PathLike, atomic_write
from ..modeling.tiling.network import TorchNetwork
from ..modeling.tiling.preprocessing import as_size
from .checking import average_precision, check_frames, check_tiles, run_on_a_frame
from .exported import ExportedNetwork, is_export, make_metadata
from .folding import fold
from .runtimes import import_onnxruntime, installed_runtimes, require

if TYPE_CHECKING:
    from onnx import ModelProto

logger = logging.getLogger(__name__)

_LARGEST_SIDE = 4096


def export_model(
    checkpoint: PathLike,
    config: ConfigLike | None,
    output: Path,
    sides: Sequence[int] | None,
    static: bool,
    int8: Path | None,
    exhaustive: bool,
) -> None:
    if is_export(checkpoint):
        raise UserError(f"{checkpoint} is an export already. Give its checkpoint.")
    if not is_export(output):
        raise UserError(f"--output must end in .onnx; got {output}.")
    if sides and (len(sides) > 2 or max(sides) > _LARGEST_SIDE):
        raise UserError(f"--size takes a side, or a height and a width, of at most {_LARGEST_SIDE} px.")
    require("onnx", "onnxruntime", "onnxscript", extra="onnx")
    import_onnxruntime()  # Before the next modules can import it with its telemetry on.
    from onnx.helper import set_model_props

    from . import quantizing, tracing
    from .assembling import assemble

    trained, dataset = load_model(checkpoint, config), int8 and read_folder(int8)
    size = (sides[0], sides[-1]) if sides else as_size(trained.preprocessing.size)
    preprocessing = trained.preprocessing.for_input(size)
    reference = TorchNetwork(trained, source=checkpoint)  # Unfolded, to check the folding too.
    scanner = reference.scanner if trained.preprocessing.may_skip and not static else None
    scanner = scanner and scanner.if_useful(exhaustive)
    threshold = scanner.threshold if scanner else 0
    metadata = make_metadata(trained.classes, preprocessing, reference.query_budget, scanner)

    with atomic_write(output) as file:
        logger.info(f"Tracing the network for tiles of {size[0]} x {size[1]} px")
        network = tracing.trace(folded := fold(copy.deepcopy(trained)), size, static=static)
        around = {} if static else tracing.trace_around(folded, preprocessing, scanner)

        def finished(network: "ModelProto") -> "ModelProto":
            model = assemble(around | {"network": network}, size, reference.query_budget) if around else network
            set_model_props(model, metadata)
            return model

        model = finished(network)
        for runtime in installed_runtimes():
            check_tiles(ExportedNetwork(model, runtime), reference, size, runtime)
            if not static:
                check_frames(model, reference, preprocessing, threshold, runtime)
            logger.info(f"In {runtime} it agrees with PyTorch on a sparse and a crowded scene")
        if dataset:
            exact, train = model, _split(dataset, "train")
            logger.info(f"Calibrating int8 on the split {train}")
            tiles = quantizing.calibration_tiles(dataset.splits[train].records, preprocessing)
            model = finished(quantizing.quantize(network, tiles, static=static))
            if not static:
                run_on_a_frame(model, preprocessing)
            _log_scores({"float32": ExportedNetwork(exact, None), "int8": ExportedNetwork(model, None)}, dataset)
        file.write(model.SerializeToString())


def _split(dataset: Dataset, wanted: str) -> str:
    """The name of that split, or else of the first."""
    return min(dataset.splits, key=lambda name: split_of(name) != wanted)


def _log_scores(networks: dict[str, ExportedNetwork], dataset: Dataset) -> None:
    name = _split(dataset, "val")
    for kind, network in networks.items():
        if all(k is None for k in network.classes.find_in(dataset.classes)):
            logger.info(f"No AP: the dataset has none of the model's classes, {', '.join(network.classes.names)}.")
            return
        images, metrics = average_precision(network, dataset.splits[name])
        logger.info(
            f"{kind:>7}: AP {100 * metrics['AP']:.1f}, AP50 {100 * metrics['AP50']:.1f} on {images} images of {name}"
        )
