"""`dome-detr export`."""

from argparse import Namespace

from ..checkpoint import read_checkpoint
from ..data.datasets.folder import Dataset, read_folder
from ..data.datasets.splits import split_of
from ..errors import UserError
from ..io.files import atomic_write
from ..modeling.tiling.network import TorchNetwork
from ..modeling.tiling.preprocessing import as_size
from .checking import average_precision, check
from .exported import ExportedNetwork, is_export, make_metadata
from .folding import fold
from .quantizing import calibration_tiles, quantize
from .runtimes import installed_runtimes
from .tracing import trace

_LARGEST_SIDE = 4096


def run(args: Namespace) -> None:
    _check_arguments(args)
    checkpoint = read_checkpoint(args.checkpoint)
    size = (args.size[0], args.size[-1]) if args.size else as_size(checkpoint.preprocessing.size)
    preprocessing = checkpoint.preprocessing.for_input(size)
    dataset = args.int8 and read_folder(args.int8.expanduser().absolute())
    reference = TorchNetwork(checkpoint.build_model(), source=args.checkpoint)  # Unfolded, to check the folding too.

    with atomic_write(args.output) as file:
        print(f"Tracing the network for {size[0]} x {size[1]} px", flush=True)
        metadata = make_metadata(checkpoint.classes, preprocessing, reference.query_budget)
        model = trace(fold(checkpoint.build_model()), size, static=args.static, metadata=metadata)
        for runtime in installed_runtimes():
            check(ExportedNetwork(model, runtime), reference, size, runtime)
            print(f"In {runtime} it agrees with PyTorch on a sparse and a crowded scene", flush=True)
        if dataset:
            exact, train = model, _split(dataset, "train")
            print(f"Calibrating int8 on the split {train}", flush=True)
            tiles = calibration_tiles(dataset.splits[train].records, preprocessing)
            model = quantize(exact, tiles, static=args.static)
            _print_scores({"float32": ExportedNetwork(exact, None), "int8": ExportedNetwork(model, None)}, dataset)
        file.write(model.SerializeToString())
    print(f"Wrote {args.output}")


def _check_arguments(args: Namespace) -> None:
    if is_export(args.checkpoint):
        raise UserError(f"{args.checkpoint} is an export already. Give its checkpoint.")
    if not is_export(args.output):
        raise UserError(f"--output must end in .onnx; got {args.output}.")
    if args.size and (len(args.size) > 2 or max(args.size) > _LARGEST_SIDE):
        raise UserError(f"--size takes a side, or a height and a width, of at most {_LARGEST_SIDE} px.")


def _split(dataset: Dataset, wanted: str) -> str:
    """The name of that split, or else of the first."""
    return min(dataset.splits, key=lambda name: split_of(name) != wanted)


def _print_scores(networks: dict[str, ExportedNetwork], dataset: Dataset) -> None:
    name = _split(dataset, "val")
    for kind, network in networks.items():
        if all(k is None for k in network.classes.find_in(dataset.classes)):
            print(f"No AP: the dataset has none of the model's classes, {', '.join(network.classes.names)}.")
            return
        images, metrics = average_precision(network, dataset.splits[name])
        print(f"{kind:>7}: AP {100 * metrics['AP']:.1f}, AP50 {100 * metrics['AP50']:.1f} on {images} images of {name}")
