"""`dome-detr predict`. Files are read, and their pictures drawn, in threads while the network runs."""

import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count, groupby
from typing import Any, TypeVar

import numpy as np
from detectron2.structures import Instances
from tqdm import tqdm

from ..deploy.exported import is_export
from ..errors import UserError
from ..io.geojson import write_geojson
from ..io.georeference import NotGeoreferenced, may_be_georeferenced, require_georeference
from ..io.images import Pixels, open_image, whole
from ..io.pictures import write_picture
from ..io.results import write_coco_results
from ..io.video import Video, video_writer
from ..structures.detections import Detections
from ..utils.devices import describe_device
from ..utils.threads import map_ahead
from ..visualization import draw_detections, draw_explanation, tallest_legend
from . import Predictor
from .inputs import Input, find_inputs
from .outputs import OutputFolder

Entry = tuple[dict[str, Any], Detections]  # An image's or a frame's fields in detections.json, and its detections.
Tag = TypeVar("Tag")

_OPTIONS = ("device", "tile", "bands", "levels", "precision", "compile", "runtime")
_AHEAD = 2


def run(args: Namespace) -> int:
    """The status is 1 if a file could not be read. The others are still done."""
    unreachable: list[str] = []

    def fail(message: str) -> None:
        unreachable.append(message)
        _say("error", message)

    inputs = find_inputs(args.inputs, partial(_say, "warning"), fail)
    if args.explain and is_export(args.checkpoint):
        raise UserError("--explain needs a checkpoint: an export gives only detections.")
    predictor = Predictor(args.checkpoint, score_threshold=args.threshold, **{key: vars(args)[key] for key in _OPTIONS})
    print(f"Device: {describe_device(predictor.device)}", flush=True)
    folder = OutputFolder(args.output, inputs)
    with folder.claimed(), _progress_bar(len(inputs)) as bar:
        work = _Work(predictor, folder, bar, args.explain)
        write_coco_results(work.entries(inputs), work.class_fields, results := folder.results)
    kind = "files" if inputs[-1].is_video else "images"
    print(f"{work.detections} detections in {len(inputs) - len(work.failed)} of {len(inputs)} {kind}: {results}")
    return int(bool(work.failed or unreachable))


def _say(kind: str, message: object) -> None:
    tqdm.write(f"{kind}: {message}", sys.stderr)


def _progress_bar(files: int) -> tqdm:
    pause = {"delay": 1} if sys.stderr.isatty() else {"delay": 10, "mininterval": 10}  # A log keeps every update.
    layout = "{percentage:3.0f}%|{bar}| {n:.1f} of {total:.0f} files [{elapsed}<{remaining}]"
    return tqdm(total=files + 1e-6, bar_format=layout, smoothing=0.05, **pause)  # Shares add up with rounding.


class _Work:
    def __init__(self, predictor: Predictor, folder: OutputFolder, bar: tqdm, explain: bool) -> None:
        self.predictor = predictor
        self.folder = folder
        self.bar = bar
        self.explain = explain
        classes = zip(predictor.category_ids, predictor.class_names, strict=True)
        self.class_fields = [{"category_id": i, "category_name": name} for i, name in classes]
        self.detections = 0
        self.failed: set[str] = set()

    def entries(self, inputs: list[Input]) -> Iterator[Entry]:
        images = [item for item in inputs if not item.is_video]
        frame_ids, done = count(len(images) + 1), 0
        for part in [self._images(images), *(self._video(item, frame_ids) for item in inputs[len(images) :])]:
            for entry in part:
                self.detections += len(entry[1])
                done += 1
                yield entry
        if not done:
            raise UserError("No image could be read, so nothing was written.")

    def _images(self, inputs: list[Input]) -> Iterator[Entry]:
        self.predictor.detector.on_progress = self.bar.update
        opened = zip(enumerate(inputs, start=1), map_ahead(self._open, inputs, _AHEAD), strict=True)
        usable = ((tag, image) for tag, image in opened if image is not None)
        # A raster is read as it is run, and may turn out to be damaged then. So each runs by itself.
        for raster, some in groupby(usable, key=lambda pair: None if isinstance(pair[1], np.ndarray) else pair[0][1]):
            found = self._detect(some)
            if raster is None:
                yield from map(self._save, found) if self.explain else map_ahead(self._save, found, _AHEAD)
            else:
                with self._alone(raster):
                    yield from map(self._save, found)

    def _detect(self, images: Iterable[tuple[Tag, Pixels]]) -> Iterator[tuple[Tag, Pixels, Instances]]:
        under_way: deque[tuple[Tag, Pixels]] = deque()

        def taken() -> Iterator[Pixels]:
            for pair in images:
                under_way.append(pair)
                yield pair[1]

        for found in self.predictor.stream_rgb(taken()):
            yield *under_way.popleft(), found

    def _open(self, item: Input) -> "Pixels | None":
        with self._alone(item):
            return open_image(item.path, self.predictor.detector.preprocessing)
        self.bar.update()
        return None

    def _save(self, job: tuple[tuple[int, Input], Pixels, Instances]) -> Entry:
        (image_id, item), image, found = job
        names, detections = self.predictor.class_names, Detections.from_instances(found, image_id)
        outputs = self.folder[item]
        with self._alone(item):
            self._write_map(item, detections)
        with self._alone(item):
            write_picture(draw_detections(image, found, names), outputs.drawing)
            self.folder.written.add(outputs.drawing)
            if self.explain:
                explanation = self.predictor.explain_rgb(pixels := whole(image, item.path))
                write_picture(draw_explanation(pixels, found, explanation, names), outputs.explanation)
                self.folder.written.add(outputs.explanation)
        return {"image_id": image_id, "file_name": item.name}, detections

    def _write_map(self, item: Input, detections: Detections) -> None:
        if not may_be_georeferenced(item.path):
            return
        try:
            georeference = require_georeference(item.path)
        except NotGeoreferenced as reason:
            _say("warning", f"No map for {item.name}: {reason}")
            return
        write_geojson(detections, self.class_fields, georeference.to_wgs84, self.folder[item].geojson)
        self.folder.written.add(self.folder[item].geojson)

    def _video(self, item: Input, ids: Iterator[int]) -> Iterator[Entry]:
        with self._alone(item), ExitStack() as stack:
            video, detector, drawing = Video(item.path), self.predictor.detector, self.folder[item].drawing
            end, names, add_frame = self.bar.n + 1, self.predictor.class_names, None
            detector.on_progress = lambda share: self.bar.update(min(share / video.length, end - self.bar.n))
            images = (
                ({"frame": number, "time": round(time, 4)}, detector.preprocessing.take_bands(frame, item.path))
                for number, time, frame in video.frames()
            )
            for fields, image, found in self._detect(images):
                if add_frame is None:
                    size = (image.shape[0] + tallest_legend(image.shape[1], names), image.shape[1])
                    add_frame = stack.enter_context(video_writer(drawing, video.rate, size))
                add_frame(draw_detections(image, found, names))
                yield {"image_id": next(ids), "file_name": item.name} | fields, Detections.from_instances(found, 0)
            stack.close()  # What could be read is kept.
            if add_frame is not None:
                self.folder.written.add(drawing)
            if doubt := video.check_frames():
                _say("warning", doubt)

    @contextmanager
    def _alone(self, item: Input) -> Iterator[None]:
        """What goes wrong with one file is reported, and costs no other."""
        try:
            yield
        except UserError as error:
            self.failed.add(item.name)
            _say("error", error)
