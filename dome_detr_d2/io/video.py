"""Videos in and out, through OpenCV's FFmpeg."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from ..errors import UserError
from .files import atomic_path, local_file

VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".asf", ".mts", ".m2ts", ".ts"),
    *(".flv", ".3gp", ".mxf", ".ogv"),
)
_USUAL_RATE = 30.0  # For a file that states none.
_ESTIMATE_ERROR = 0.1  # The relative error allowed in a frame count that is estimated from the duration.
_LONGEST_DAMAGE = 10_000  # Frames in a row that cannot be decoded. OpenCV does not tell one from the file's end.


class Video:
    """
    Attributes:
        length: the number of frames that the file states, which some formats only estimate.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._capture = self._open()
        self.rate = rate if 0 < (rate := self._capture.get(cv2.CAP_PROP_FPS)) < 1000 else _USUAL_RATE
        self.length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 1)
        self._decoded = self._passed = 0

    def frames(self) -> Iterator[tuple[int, float, np.ndarray]]:
        """Each frame's number, its time in seconds and its upright RGB pixels. Damaged frames are passed over."""
        number = 0
        while number < self._passed + _LONGEST_DAMAGE:
            found, frame = self._capture.read()
            if found:
                self._decoded, self._passed = self._decoded + 1, number + 1
                yield number, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            elif number >= self.length:
                break
            number += 1
        self._capture.release()

    def check_frames(self) -> str | None:
        """After `frames`, raises if some were lost. Gives a warning if too few came, but the file may be sound."""
        length = max(self.length, self._passed)
        if self._decoded == length:
            return None
        message = f"Only {self._decoded} of the {length} frames of {self.path} could be read."
        if self._decoded < max(self._passed, (1 - _ESTIMATE_ERROR) * length) or self._lacks_packets():
            raise UserError(message)
        return f"{message} It is damaged, or was trimmed, or its format only estimates the number."

    def _lacks_packets(self) -> bool:
        """AVI and MP4 files count their frames. A trimmed MP4 counts, and still holds, some that it does not show."""
        with self.path.open("rb") as file:
            start = file.read(8)
        if not (start.startswith(b"RIFF") or start.endswith(b"ftyp")):
            return False
        packets = self._open(cv2.CAP_PROP_FORMAT, -1)  # Does not decode.
        return sum(iter(packets.grab, False)) < self.length

    def _open(self, *settings: int) -> cv2.VideoCapture:
        try:
            # FFmpeg would take some names for URLs or patterns.
            with Path(local_file(self.path, "Video")).open("rb") as file:
                capture = cv2.VideoCapture(f"/dev/fd/{file.fileno()}", cv2.CAP_FFMPEG, settings)
        except OSError as error:
            raise UserError(f"Cannot read the video {self.path}: {error.strerror}.") from error
        if not capture.isOpened():
            raise UserError(
                f"Cannot read the video {self.path}: it is damaged, or in a format that FFmpeg does not read."
            )
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV 4.11 leaves it off.
        return capture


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
