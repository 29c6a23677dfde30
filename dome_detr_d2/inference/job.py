"""Prediction over many files, which are read, and their pictures drawn, in threads while the network runs."""

import logging
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count, groupby
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from detectron2.structures import Instances
from tqdm import tqdm

from ..errors import UserError
from ..io.geojson import write_geojson
from ..io.georeference import NotGeoreferenced, may_be_georeferenced, require_georeference
from ..io.images import whole
from ..io.pictures import write_picture
from ..io.results import write_coco_results
from ..io.video import Video, video_writer
from ..modeling.tiling.network import TorchNetwork
from ..modeling.tiling.views import Source
from ..structures.detections import Detections
from ..utils.devices import describe_device
from ..utils.threads import map_ahead
from ..visualization import draw_detections, draw_explanation, tallest_legend
from ..visualization.boxes import overview_step
from .inputs import Input, find_inputs
from .outputs import OutputFolder
from .predictor import Predictor

Entry = tuple[dict[str, Any], Detections]  # An image's or a frame's fields in detections.json, and its detections.
Tag = TypeVar("Tag")

logger = logging.getLogger(__name__)

_AHEAD = 2


@dataclass
class Prediction:
    """
    Attributes:
        results: the path of detections.json.
        errors: why a file or folder could not be read. The others are done all the same.
        doubts: why a file's detections cannot be trusted: it is beyond the scales that the model knows.
    """

    results: Path
    num_files: int
    num_detections: int = 0
    has_videos: bool = False
    errors: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    failed: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        done, kind = self.num_files - len(self.failed), "files" if self.has_videos else "images"
        doubted = f" ({len(self.doubts)} beyond the model's scales, so counts may be wrong)" if self.doubts else ""
        return f"{self.num_detections} detections in {done} of {self.num_files} {kind}{doubted}: {self.results}"

    def doubt(self, reason: str) -> None:
        if reason not in self.doubts[-1:]:  # A video's frames have the same.
            self.doubts.append(reason)
            logger.warning(reason)

    def fail(self, error: object) -> None:
        self.errors.append(str(error))
        logger.error(error)


def predict_files(predictor: Predictor, paths: list[Path], output: Path, explain: bool) -> Prediction:
    if explain and not isinstance(predictor.network, TorchNetwork):
        raise UserError("--explain needs a checkpoint: an export gives only detections.")
    logger.info(f"Device: {describe_device(predictor.device)}")
    if (scanner := predictor.detector.viewfinder.scanner) and scanner.threshold:
        logger.info("Places where the density pass sees no object are skipped. --exhaustive looks everywhere.")
    outcome = Prediction(output / "detections.json", 0)
    predictor.on_doubt = outcome.doubt
    inputs = find_inputs(paths, logger.warning, outcome.fail)
    outcome.num_files, outcome.has_videos = len(inputs), inputs[-1].is_video
    with (folder := OutputFolder(output, inputs)).claimed(), _progress_bar(len(inputs)) as bar:
        work = _Work(predictor, folder, bar, explain, outcome)
        write_coco_results(work.entries(inputs), work.class_fields, folder.results)
    return outcome


def _progress_bar(files: int) -> tqdm:
    pause = {"delay": 1} if sys.stderr.isatty() else {"delay": 10, "mininterval": 10}  # A log keeps every update.
    layout = "{percentage:3.0f}%|{bar}| {n:.1f} of {total:.0f} files [{elapsed}<{remaining}]"
    return tqdm(total=files + 1e-6, bar_format=layout, smoothing=0.05, **pause)  # Shares add up with rounding.


class _Work:
    def __init__(
        self, predictor: Predictor, folder: OutputFolder, bar: tqdm, explain: bool, outcome: Prediction
    ) -> None:
        self.predictor = predictor
        self.folder = folder
        self.bar = bar
        self.explain = explain
        classes = zip(predictor.category_ids, predictor.class_names, strict=True)
        self.class_fields = [{"category_id": i, "category_name": name} for i, name in classes]
        self.outcome = outcome

    def entries(self, inputs: list[Input]) -> Iterator[Entry]:
        images = [item for item in inputs if not item.is_video]
        frame_ids, done = count(len(images) + 1), 0
        for part in [self._images(images), *(self._video(item, frame_ids) for item in inputs[len(images) :])]:
            for entry in part:
                self.outcome.num_detections += len(entry[1])
                done += 1
                yield entry
        if not done:
            raise UserError("No image could be read, so nothing was written.")

    def _images(self, inputs: list[Input]) -> Iterator[Entry]:
        self.predictor.detector.on_progress = self.bar.update
        opened = zip(enumerate(inputs, start=1), map_ahead(self._open, inputs, _AHEAD), strict=True)
        usable = ((tag, image) for tag, image in opened if image is not None)
        # A raster is read as it is run, and may turn out to be damaged then. So each runs by itself.
        for raster, some in groupby(usable, key=lambda x: None if isinstance(x[1].pixels, np.ndarray) else x[0][1]):
            found = self._detect(some)
            if raster is None:
                yield from map(self._save, found) if self.explain else map_ahead(self._save, found, _AHEAD)
            else:
                with self._alone(raster):
                    yield from map(self._save, found)

    def _detect(self, images: Iterable[tuple[Tag, Source]]) -> Iterator[tuple[Tag, Source, Instances]]:
        under_way: deque[tuple[Tag, Source]] = deque()

        def taken() -> Iterator[Source]:
            for pair in images:
                under_way.append(pair)
                yield pair[1]

        for found in self.predictor.stream_rgb(taken()):
            yield *under_way.popleft(), found

    def _open(self, item: Input) -> Source | None:
        with self._alone(item):
            source = self.predictor.open(item.path)
            if hasattr(image := source.pixels, "keep_overview") and (step := overview_step(image)) > 1:
                image.keep_overview(step)
            return source
        self.bar.update()
        return None

    def _save(self, job: tuple[tuple[int, Input], Source, Instances]) -> Entry:
        (image_id, item), source, found = job
        names, detections = self.predictor.class_names, Detections.from_instances(found, image_id)
        outputs = self.folder[item]
        with self._alone(item):
            self._write_map(item, detections)
        with self._alone(item):
            write_picture(draw_detections(source.pixels, found, names), outputs.drawing)
            self.folder.written.add(outputs.drawing)
            if self.explain:
                explanation, pixels = self.predictor.explain_rgb(source), whole(source.pixels, item.path)
                write_picture(draw_explanation(pixels, found, explanation, names), outputs.explanation)
                self.folder.written.add(outputs.explanation)
        return {"image_id": image_id, "file_name": item.name}, detections

    def _write_map(self, item: Input, detections: Detections) -> None:
        if not may_be_georeferenced(item.path):
            return
        try:
            georeference = require_georeference(item.path)
        except NotGeoreferenced as reason:
            logger.warning(f"No map for {item.name}: {reason}")
            return
        write_geojson(detections, self.class_fields, georeference.to_wgs84, self.folder[item].geojson)
        self.folder.written.add(self.folder[item].geojson)

    def _video(self, item: Input, ids: Iterator[int]) -> Iterator[Entry]:
        with self._alone(item), ExitStack() as stack:
            video, detector, drawing = Video(item.path), self.predictor.detector, self.folder[item].drawing
            end, names, add_frame = self.bar.n + 1, self.predictor.class_names, None
            detector.on_progress = lambda share: self.bar.update(min(share / video.length, end - self.bar.n))
            take_bands = detector.preprocessing.take_bands
            images = (
                ({"frame": number, "time": round(time, 4)}, Source(take_bands(frame, item.path), str(item.path)))
                for number, time, frame in video.frames()
            )
            for fields, source, found in self._detect(images):
                image = source.pixels
                if add_frame is None:
                    size = (image.shape[0] + tallest_legend(image.shape[1], names), image.shape[1])
                    add_frame = stack.enter_context(video_writer(drawing, video.rate, size))
                add_frame(draw_detections(image, found, names))
                yield {"image_id": next(ids), "file_name": item.name} | fields, Detections.from_instances(found, 0)
            stack.close()  # What could be read is kept.
            if add_frame is not None:
                self.folder.written.add(drawing)
            if doubt := video.check_frames():
                logger.warning(doubt)

    @contextmanager
    def _alone(self, item: Input) -> Iterator[None]:
        """What goes wrong with one file is reported, and costs no other."""
        try:
            yield
        except UserError as error:
            self.outcome.failed.add(item.name)
            self.outcome.fail(error)
