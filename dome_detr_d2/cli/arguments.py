"""Every command's arguments."""

from argparse import ArgumentParser
from pathlib import Path

from .. import __version__


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="dome-detr", description="Dome-DETR, a detector for tiny objects in aerial images.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary, add_arguments in [
        ("demo", "Train a small model on built-in scenes, evaluate it and draw pictures.", _demo),
        ("train", "Train or evaluate a config. This is train_net.py.", _train),
        ("inspect", "Count a dataset's images, boxes and problems, and plot them.", _inspect),
        ("predict", "Detect objects in images, GeoTIFFs and videos. Writes JSON, maps and pictures.", _predict),
        ("export", "Write a checkpoint as one ONNX file, from pixels to scored boxes.", _export),
        ("score", "Score any detector's saved results.", _score),
        ("flops", "Print a config's parameters and GFLOPs.", _flops),
    ]:
        add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def _config(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config-file",
        dest="config",
        required=True,
        metavar="FILE",
        help="a config file, or a packaged one such as custom/dome_n",
    )
    _overrides(parser)


def _checkpoint(parser: ArgumentParser, kinds: str) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help=kinds)
    needs = "for a model with parts of your own, or weights from Detectron2's checkpointer"
    parser.add_argument("--config-file", dest="config", metavar="FILE", help=needs)


def _overrides(parser: ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="config settings, such as train.max_iter=500")


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, metavar="DIR", help="default: a new folder under ./output")
    _overrides(parser)


def _train(parser: ArgumentParser) -> None:
    _config(parser)
    parser.add_argument("--resume", action="store_true", help="continue the run in train.output_dir, if there is one")
    parser.add_argument("--eval-only", action="store_true", help="evaluate train.init_checkpoint")
    parser.add_argument(
        "--num-gpus", type=int, default=1, help="GPUs on each machine; with train.device=cpu, CPU processes"
    )
    parser.add_argument("--num-machines", type=int, default=1)
    parser.add_argument("--machine-rank", type=int, default=0, help="this machine's number, from 0")
    parser.add_argument("--dist-url", default="auto", help="with several machines: tcp://FIRST_MACHINE:PORT")


def _inspect(parser: ArgumentParser) -> None:
    parser.add_argument(
        "dataset", type=Path, metavar="DATASET", help="a labelled folder, a YOLO YAML file or a COCO file"
    )
    parser.add_argument("--images", type=Path, metavar="DIR", help="the images' folder, if they lie elsewhere")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the counts here")
    parser.add_argument("--output", type=Path, metavar="DIR", help="also draw plots and labelled samples here")


def _predict(parser: ArgumentParser) -> None:
    _checkpoint(parser, "one of ours, one of the authors', or an export")
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="images, videos, and folders of them")
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    parser.add_argument("--threshold", type=float, default=0.3, metavar="T", help="the lowest score kept (default 0.3)")
    parser.add_argument("--tile", type=int, metavar="PX", help="the tile size, instead of the checkpoint's; 0 for none")
    parser.add_argument("--exhaustive", action="store_true", help="also look where the density pass sees nothing")
    parser.add_argument(
        "--scale", type=float, metavar="X", help="enlarge images X times (default: by resolution or object size)"
    )
    parser.add_argument("--bands", type=int, nargs="+", metavar="N", help="red, green and blue, or grey; from 1")
    parser.add_argument("--levels", type=float, nargs=2, metavar=("BLACK", "WHITE"), help="for images above 8 bits")
    parser.add_argument("--explain", action="store_true", help="also draw what was skipped, density and queries")
    parser.add_argument("--device", help="cpu, cuda, cuda:1, ... (default: CUDA if there is one)")
    parser.add_argument(
        "--precision", default="tf32", help="tf32 (the default; float32 on a CPU), float32, bfloat16 or float16"
    )
    parser.add_argument("--compile", action="store_true", help="use torch.compile, which takes minutes to start")
    parser.add_argument("--runtime", help="for an export: openvino (the default, if installed) or onnxruntime")


def _export(parser: ArgumentParser) -> None:
    _checkpoint(parser, "one of ours, or one of the authors'")
    parser.add_argument("--output", required=True, type=Path, metavar="FILE.onnx")
    parser.add_argument(
        "--size", type=int, nargs="+", metavar="PX", help="a tile's side, or height and width (default: as trained)"
    )
    parser.add_argument("--static", action="store_true", help="one tile with fixed shapes, as for TensorRT")
    parser.add_argument("--exhaustive", action="store_true", help="look everywhere, whatever the density pass says")
    parser.add_argument("--int8", type=Path, metavar="DATASET", help="quantise, with this labelled folder's images")


def _score(parser: ArgumentParser) -> None:
    either = "a COCO file, or a folder of VisDrone's text files"
    parser.add_argument("--truth", required=True, type=Path, metavar="PATH", help=either)
    parser.add_argument("--detections", required=True, type=Path, metavar="PATH", help=either)
    parser.add_argument("--protocol", required=True, metavar="NAME", help="aitod, visdrone, visdrone-toolkit or coco")
    parser.add_argument("--image-sizes", type=Path, metavar="FILE", help="for visdrone-toolkit without the images")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the scores here")


def _flops(parser: ArgumentParser) -> None:
    _config(parser)
    parser.add_argument("--average", action="store_true", help="also average train.init_checkpoint over dataset.eval")
