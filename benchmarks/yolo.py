"""A trained N beside YOLO26n: milliseconds from an array to its boxes, at full resolution.

YOLO26n has no NMS, so random weights take as long as trained ones. Its faster batch size counts.
"""

import os
import sys
import tempfile
from argparse import Namespace
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from dome_detr_d2 import Predictor, export
from dome_detr_d2.data.datasets.folder import read_folder
from dome_detr_d2.data.datasets.statistics import spread_over
from dome_detr_d2.deploy.runtimes import open_session
from dome_detr_d2.io.images import read_image
from dome_detr_d2.utils.allocator import keep_freed_memory

from .harness import Job, race

_FRAMES, _BATCHES = 32, (1, 4)
_SURVEY = (3, 3)  # Frames down and across.


def ours(path: Path, one_by_one: bool = False, **options: object) -> Job:
    predictor = Predictor(path, device="cpu", **options)
    return lambda images: sum(map(len, map(predictor, images) if one_by_one else predictor(images)))


def file_alone(path: Path) -> Job:
    """As a program without this package runs an export."""
    session = open_session(path.read_bytes(), "openvino", path)
    return lambda images: sum((session(cv2.cvtColor(x, cv2.COLOR_BGR2RGB)[None])[1] >= 0.3).sum() for x in images)


def yolo(folder: str, scratch: str, size: tuple[int, int], batch: int, openvino: bool) -> Job:
    sys.path.append(folder)
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=scratch)
    sys.modules["openvino_telemetry"] = None
    threads = torch.get_num_threads()
    keep_freed_memory()  # It gains from this as we do.
    from ultralytics import YOLO

    model, options = YOLO("yolo26n.yaml"), {"imgsz": [32 * -(-side // 32) for side in size], "device": "cpu"}
    if openvino:
        with chdir(tempfile.mkdtemp(dir=scratch)), redirect_stdout(None):
            model = YOLO(Path(model.export(format="openvino", batch=batch, **options)).absolute(), task="detect")
    model([np.zeros((*size, 3), np.uint8)] * batch, verbose=False, **options)
    torch.set_num_threads(threads)  # Its first prediction gives up a core.

    def count(images: list[np.ndarray]) -> float:
        batches = (images[i : i + batch] for i in range(0, len(images), batch))
        return sum(len(found) for some in batches for found in model(some, verbose=False, **options))

    return count


def rows(args: Namespace) -> list[dict[str, object]]:
    records = read_folder(args.dataset).by_role()["val"]
    frames = [read_image(record["file_name"])[..., ::-1].copy() for record in spread_over(records, _FRAMES)]
    emptiest = sorted(records, key=lambda record: len(record["annotations"]))[: np.prod(_SURVEY)]
    parts = np.array([read_image(record["file_name"])[..., ::-1] for record in emptiest])
    survey = np.vstack([np.hstack(row) for row in np.split(parts, _SURVEY[0])])
    objects = sum(len(record["annotations"]) for record in emptiest)

    with tempfile.TemporaryDirectory() as scratch:
        exported = export(args.checkpoint, Path(scratch) / "model.onnx")
        own = {
            "default": partial(ours, args.checkpoint, precision=args.precision),
            "one by one": partial(ours, args.checkpoint, one_by_one=True, precision=args.precision),
            "exhaustive": partial(ours, args.checkpoint, exhaustive=True, precision=args.precision),
        }
        exports = {
            "default": partial(ours, exported, runtime="openvino"),
            "one by one": partial(ours, exported, one_by_one=True, runtime="openvino"),
            "the file alone": partial(file_alone, exported),
        }
        cases = [
            ("A frame, PyTorch", frames, own, _BATCHES, False),
            ("A frame, OpenVINO", frames, exports, _BATCHES, True),
            (f"A survey of {survey[..., 0].size / 1e6:.1f} MP with {objects} objects", [survey], own, [1], False),
        ]
        table = []
        for name, images, contenders, batches, openvino in cases:
            theirs = [partial(yolo, args.yolo, scratch, images[0].shape[:2], batch, openvino) for batch in batches]
            (results,) = race([*contenders.values(), *theirs], [images], args.repeats, count=False)
            times = [1000 * result.seconds / len(images) for result in results]
            best = min(times[len(contenders) :])
            row = {"case": name, "YOLO26n": best, "ratio": best / times[0]}
            table.append(row | dict(zip(contenders, times, strict=False)))
    return table
