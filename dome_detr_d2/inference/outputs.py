"""The folder that `dome-detr predict` writes into. It shows one run, and nothing of a user's in it is touched."""

import logging
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath

from ..errors import UserError
from ..io.files import read_json, try_lock, write_json
from ..io.geojson import is_our_geojson
from ..io.pictures import check_replaceable, is_our_picture
from ..io.results import read_predicted_names
from .inputs import OUR_VIDEO, Input, is_video

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outputs:
    """Where one input's results go."""

    drawing: Path  # Its picture or video.
    explanation: Path
    geojson: Path


class OutputFolder:
    """
    Attributes:
        written: the caller adds each picture, video and map that this run has written.
    """

    def __init__(self, path: Path, inputs: list[Input]) -> None:
        self.path = path
        self.results = path / "detections.json"
        self.written: set[Path] = set()
        self._inputs = inputs
        self._outputs = self._place({item.name for item in inputs})
        self._record = path / ".inputs.json"  # The results do not name inputs without detections.

    def __getitem__(self, item: Input) -> Outputs:
        return self._outputs[item.name]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """For the length of a run. If it ends well, what earlier runs drew is removed."""
        with self._locked():
            earlier = self._earlier_names()
            self._check_replaceable()
            write_json(sorted(earlier | self._outputs.keys()), self._record)  # In case this run is cut short.
            yield
            if removed := self._remove_stale([*self._place(earlier).values(), *self._outputs.values()]):
                logger.info(f"Removed {removed} pictures, videos and maps of an earlier run from {self.path}.")
            write_json(sorted(self._outputs), self._record)

    def _place(self, names: Collection[str]) -> dict[str, Outputs]:
        placed = {}
        for name in names:
            ending = OUR_VIDEO if is_video(name) else ".jpg"
            drawing = name if name.lower().endswith((".jpg", ".jpeg", ".png")) else name + ending
            while drawing != name and drawing in names:
                drawing += ending
            path = self.path / drawing
            placed[name] = Outputs(path, path.with_suffix(f".explained{path.suffix}"), self.path / f"{name}.geojson")
        return placed

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise UserError(f"Cannot write into {self.path}: {error.strerror}.") from error
        try:
            if not try_lock(descriptor):
                raise UserError(f"Another run is writing into {self.path}. Choose another --output.")
            yield
        finally:
            os.close(descriptor)

    def _earlier_names(self) -> set[str]:
        names = read_predicted_names(self.results) if self.results.is_file() else set()
        if names is None:
            raise UserError(f"The results would replace {self.results}, which is not ours. Choose another --output.")
        names.update(read_json(self._record) if self._record.is_file() else ())
        return {name for name in names if not PurePath(name).is_absolute() and ".." not in PurePath(name).parts}

    def _check_replaceable(self) -> None:
        for item in self._inputs:
            if not item.is_video:
                check_replaceable(self[item].drawing)
                check_replaceable(self[item].explanation)
                if self[item].geojson.is_file() and not is_our_geojson(self[item].geojson):
                    raise UserError(f"A map would replace {self[item].geojson}. Choose another --output.")

    def _remove_stale(self, outputs: list[Outputs]) -> int:
        paths = {path for own in outputs for path in (own.drawing, own.explanation, own.geojson)} - self.written
        inputs = {item.path.resolve() for item in self._inputs}
        stale = [path for path in paths if os.access(path, os.R_OK) and _is_ours(path) and path.resolve() not in inputs]
        for path in stale:
            path.unlink()
        return len(stale)


def _is_ours(path: Path) -> bool:
    return path.is_file() and (path.name.endswith(OUR_VIDEO) or is_our_geojson(path) or is_our_picture(path))
