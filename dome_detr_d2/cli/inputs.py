"""The files that `dome-detr predict` reads, and where their results go."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..data.images import IMAGE_SUFFIXES
from ..data.pictures import check_replaceable, is_our_picture
from ..data.video import VIDEO_SUFFIXES
from ..errors import UserError
from ..evaluation.geojson import is_our_geojson

_OUR_VIDEO = ".annotated.mp4"


@dataclass
class Input:
    name: str  # Its path below the innermost folder that holds all inputs, which keeps equal file names apart.
    path: Path
    drawing: Path  # Its picture or video.
    geojson: Path

    @property
    def is_video(self) -> bool:
        return _is_video(self.path)

    @property
    def explanation(self) -> Path:
        return self.drawing.with_suffix(f".explained{self.drawing.suffix}")


def find_inputs(arguments: list[Path], output: Path) -> list[Input]:
    """The images, then the videos. Nothing that they would lead to writing is a user's own file."""
    files = [file.parent.resolve() / file.name for argument in arguments for file in _files(argument)]
    root = os.path.commonpath([file.parent for file in files])
    named = {file.relative_to(root).as_posix(): file for file in sorted(files, key=_is_video)}
    inputs = []
    for name, file in named.items():
        drawing = name + _OUR_VIDEO if _is_video(file) else name
        while not drawing.lower().endswith((".jpg", ".jpeg", ".png", _OUR_VIDEO)) or name != drawing in named:
            drawing += _OUR_VIDEO if _is_video(file) else ".jpg"
        inputs.append(item := Input(name, file, output / drawing, output / f"{name}.geojson"))
        if not item.is_video:
            check_replaceable(item.drawing)
            check_replaceable(item.explanation)
            if item.geojson.is_file() and not is_our_geojson(item.geojson):
                raise UserError(f"A map would replace {item.geojson}. Choose another --output.")
    return inputs


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UserError(f"There is no file or folder {path}.")
    found = sorted(file for file in path.rglob("*") if _is_input(file, path))
    if not found:
        raise UserError(f"{path} holds no images or videos ({', '.join(IMAGE_SUFFIXES + VIDEO_SUFFIXES)}).")
    return found


def _is_input(file: Path, folder: Path) -> bool:
    if any(part.startswith(".") for part in file.relative_to(folder).parts) or not file.is_file():
        return False
    if _is_video(file):
        return not file.name.endswith(_OUR_VIDEO)
    return file.suffix.lower() in IMAGE_SUFFIXES and not is_our_picture(file)


def _is_video(file: Path) -> bool:
    return file.suffix.lower() in VIDEO_SUFFIXES
