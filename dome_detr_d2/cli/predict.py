"""`dome-detr predict`."""

import os
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.structures import Instances
from tqdm import tqdm

from ..data.images import IMAGE_SUFFIXES, is_our_picture, read_image, write_picture
from ..errors import UserError
from ..evaluation.results import write_coco_results
from ..evaluation.tables import Detections
from ..inference import Predictor
from ..threads import map_ahead
from ..visualization import draw_detections, draw_explanation


def run(args: Namespace) -> int:
    """The status is 1 if an image could not be read. The others are still done."""
    images = _find_images(args.inputs)
    pictures = _picture_paths(images, args.output)
    options = {"device": args.device, "tile": args.tile, "precision": args.precision, "compile": args.compile}
    predictor = Predictor(args.checkpoint, score_threshold=args.threshold, **options)
    under_way: deque[tuple[int, str, np.ndarray]] = deque()
    counts: list[int] = []

    def read_all() -> Iterator[np.ndarray]:
        read = tqdm(map_ahead(_try_reading, images.values(), 2), total=len(images), unit="image", disable=None)
        for image_id, (name, image) in enumerate(zip(images, read, strict=True), start=1):
            if image is not None:
                under_way.append((image_id, name, image))
                yield image

    def draw(job: tuple[int, str, np.ndarray, Instances]) -> tuple[dict[str, Any], Detections]:
        image_id, name, image, found = job
        write_picture(draw_detections(image, found, predictor.class_names), pictures[name])
        if args.explain:
            panels = draw_explanation(image, found, predictor.explain(image[..., ::-1]), predictor.class_names)
            write_picture(panels, _explained(pictures[name]))
        counts.append(len(found))
        return {"image_id": image_id, "file_name": name}, Detections.from_instances(found, image_id)

    def detect_all() -> Iterator[tuple[dict[str, Any], Detections]]:
        jobs = ((*under_way.popleft(), found) for found in predictor.stream_rgb(read_all()))
        yield from map(draw, jobs) if args.explain else map_ahead(draw, jobs, 2)
        if not counts:
            raise UserError("No image could be read, so nothing was written.")

    classes = zip(predictor.category_ids, predictor.class_names, strict=True)
    results = args.output / "detections.json"
    write_coco_results(detect_all(), [{"category_id": i, "category_name": name} for i, name in classes], results)
    print(f"{sum(counts)} detections in {len(counts)} of {len(images)} images: {results}")
    return int(len(counts) < len(images))


def _try_reading(path: Path) -> np.ndarray | None:
    try:
        return read_image(path)
    except UserError as error:
        tqdm.write(f"error: {error}", file=sys.stderr)
        return None


def _find_images(inputs: list[Path]) -> dict[str, Path]:
    """By their paths below the innermost folder that holds them all, which keeps equal file names apart."""
    files = []
    for path in inputs:
        if path.is_dir():
            found = sorted(file for file in path.rglob("*") if _is_input(file, path))
            if not found:
                raise UserError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
            files += found
        elif path.is_file():
            files.append(path)
        else:
            raise UserError(f"There is no file or folder {path}.")
    files = [file.parent.resolve() / file.name for file in files]
    root = os.path.commonpath([file.parent for file in files])
    return {file.relative_to(root).as_posix(): file for file in files}


def _is_input(file: Path, folder: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    return file.suffix.lower() in IMAGE_SUFFIXES and not hidden and file.is_file() and not is_our_picture(file)


def _picture_paths(images: dict[str, Path], output: Path) -> dict[str, Path]:
    paths = {}
    for name in images:
        picture = name
        while not picture.lower().endswith((".jpg", ".jpeg", ".png")) or (picture != name and picture in images):
            picture += ".jpg"
        paths[name] = output / picture
        for path in (paths[name], _explained(paths[name])):
            if path.exists() and not is_our_picture(path):
                raise UserError(f"A picture would replace the image {path}. Choose another --output.")
    return paths


def _explained(picture: Path) -> Path:
    return picture.with_suffix(f".explained{picture.suffix}")
