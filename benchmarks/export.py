"""`Predictor` on exports of S, for the typical scene, on the CPU. The int8 file is calibrated on VisDrone's images."""

import io
import tempfile
from argparse import Namespace
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import onnx
import torch

from dome_detr_d2 import Predictor
from dome_detr_d2.cli import main
from dome_detr_d2.data.datasets.formats.visdrone import read_split
from dome_detr_d2.deploy.quantizing import calibration_tiles, quantize
from dome_detr_d2.deploy.runtimes import installed_runtimes
from tests.parity.inputs import released_state, scene

from .harness import Job, race, without_allocator_settings
from .inference import peer

_MODEL = "s_aitod"


def ours(path: Path, runtime: str | None) -> Job:
    predictor = Predictor(path, score_threshold=0, device="cpu", runtime=runtime)
    return lambda images: predictor(images[0][..., ::-1]).scores[0].item()


def rows(args: Namespace) -> list[dict[str, object]]:
    with tempfile.TemporaryDirectory() as folder:
        checkpoint, exact, rounded = (Path(folder) / name for name in ("s.pth", "float32.onnx", "int8.onnx"))
        torch.save({"model": released_state(_MODEL)}, checkpoint)
        with redirect_stdout(io.StringIO()):
            assert main(["export", str(checkpoint), "--output", str(exact)]) == 0
        tiles = calibration_tiles(read_split(args.visdrone).records[:4], Predictor(exact).detector.preprocessing)
        onnx.save(quantize(onnx.load(exact), tiles), rounded)

        on_cpu = Namespace(peer=args.peer, device="cpu")
        contenders = {
            "the peer": without_allocator_settings(partial(peer, _MODEL, on_cpu, False)),
            "the peer, our allocator": partial(peer, _MODEL, on_cpu, True),
            "PyTorch, float32": partial(ours, checkpoint, None),
        }
        for path in (exact, rounded):
            contenders |= {f"{name}, {path.stem}": partial(ours, path, name) for name in installed_runtimes()}
        (results,) = race(list(contenders.values()), [[scene("typical")[0]]], args.repeats, count=False)
    return [
        {"": name, "seconds": own.seconds, "ratio": results[0].seconds / own.seconds, "best score": own.value}
        for name, own in zip(contenders, results, strict=True)
    ]
