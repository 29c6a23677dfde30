"""The files that `dome-detr predict` reads."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import UserError
from ..io.files import list_files
from ..io.headers import read_format
from ..io.images import IMAGE_SUFFIXES, UNREAD_IMAGE_SUFFIXES
from ..io.pictures import is_our_picture
from ..io.video import VIDEO_SUFFIXES

OUR_VIDEO = ".annotated.mp4"

_COMPANIONS = (".ovr", ".msk", ".thm")  # Overviews, masks and thumbnails of other files.

Report = Callable[[str], object]


@dataclass
class Input:
    name: str  # Its path below the innermost folder that holds all inputs, which keeps equal file names apart.
    path: Path

    @property
    def is_video(self) -> bool:
        return is_video(self.name)


def find_inputs(arguments: list[Path], warn: Report, fail: Report) -> list[Input]:
    """The images, then the videos. `warn` is told of each image that is passed over, `fail` of broken folders."""
    files = [file for argument in arguments for file in _files(argument, warn, fail)]
    # A file that is also reached through a linked folder counts once, under its own name.
    chosen: dict[Path, Path] = {}
    for file in files:
        if (real := file.parent.resolve() / file.name) == file or real not in chosen:
            chosen[real] = file
    root = os.path.commonpath([file.parent for file in chosen.values()])
    inputs = [Input(file.relative_to(root).as_posix(), file) for file in chosen.values()]
    return sorted(inputs, key=lambda item: item.is_video)


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def _files(path: Path, warn: Report, fail: Report) -> list[Path]:
    if path.is_file():
        return [path.parent.resolve() / path.name]
    if not path.is_dir():
        raise UserError(f"There is no file or folder {path}.")
    found, folder = [], path.resolve()
    for file in sorted(folder / name for name in list_files(folder, fail)):
        if is_video(file.name):
            found += [] if file.name.endswith(OUR_VIDEO) else [file]
        elif file.suffix.lower() in IMAGE_SUFFIXES:
            found += [] if is_our_picture(file) else [file]
        elif _looks_like_an_image(file):
            warn(f"Passed over {file}: a folder is not searched for this kind of file. Save it as TIFF, PNG or JPEG.")
    if not found:
        raise UserError(f"{path} holds no images or videos ({', '.join(IMAGE_SUFFIXES + VIDEO_SUFFIXES)}).")
    return found


def _looks_like_an_image(file: Path) -> bool:
    if file.suffix.lower() in UNREAD_IMAGE_SUFFIXES:
        return True
    with suppress(UserError):
        return file.suffix.lower() not in _COMPANIONS and file.is_file() and read_format(file) is not None
    return False
