"""Videos in and out, through OpenCV's FFmpeg."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from ..errors import UserError
from ..files import atomic_path

VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".mts")
_USUAL_RATE = 30.0  # For a file that states none.


class Video:
    """
    Attributes:
        length: the number of frames that the file states, which some formats only estimate.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:  # FFmpeg would take some names for URLs or patterns.
                self._capture = cv2.VideoCapture(f"/dev/fd/{file.fileno()}", cv2.CAP_FFMPEG)
        except OSError as error:
            raise UserError(f"Cannot read the video {path}: {error.strerror}.") from error
        if not self._capture.isOpened():
            raise UserError(f"Cannot read the video {path}: it is damaged, or in a format that FFmpeg does not read.")
        self.rate = rate if 0 < (rate := self._capture.get(cv2.CAP_PROP_FPS)) < 1000 else _USUAL_RATE
        self.length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 1)

    def frames(self) -> Iterator[tuple[float, np.ndarray]]:
        """Each frame's time in seconds, and its upright RGB pixels."""
        while (read := self._capture.read())[0]:
            yield self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)
        self._capture.release()


@contextmanager
def video_writer(path: Path, rate: float, size: tuple[int, int]) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that adds an RGB frame, cropped or padded to `size` (height, width), to an MP4 file."""
    height, width = (side + side % 2 for side in size)  # The codec takes only even sides.

    def add(frame: np.ndarray) -> None:
        frame = cv2.cvtColor(frame[:height, :width], cv2.COLOR_RGB2BGR)
        writer.write(cv2.copyMakeBorder(frame, 0, height - len(frame), 0, width - frame.shape[1], cv2.BORDER_REPLICATE))

    with atomic_path(path) as partial, tempfile.TemporaryDirectory() as folder:
        (link := Path(folder) / "video.mp4").symlink_to(partial.absolute())  # OpenCV crashes on names not in UTF-8.
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(str(link), cv2.CAP_FFMPEG, codec, round(rate, 2), (width, height))
        if not writer.isOpened():
            raise UserError(f"Cannot write {path} as a video of {width}x{height}.")
        try:
            yield add
        finally:
            writer.release()
        Video(partial)  # OpenCV does not report a full disk, but the file then lacks its index.
