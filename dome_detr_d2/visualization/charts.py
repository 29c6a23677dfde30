"""What all charts share. They use no pyplot, so they need no display and leave no global state."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from .fonts import legible

_LONGEST_NAME = 30


def new_chart(title: str, x: str, y: str, size: tuple[float, float] = (7, 4.5)) -> Any:
    """The axes of a new figure."""
    return Figure(size, dpi=110, layout="constrained").add_subplot(title=title, xlabel=x, ylabel=y)


def as_picture(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def set_names(labels: Iterable[Text], names: Iterable[str]) -> None:
    """Puts users' text into labels as plain text: Matplotlib would take dollar signs for mathematics."""
    for label, name in zip(labels, names, strict=True):
        text, font = legible(shortened(name))
        size = label.get_fontsize()
        label.set(text=text, parse_math=False, fontproperties=Path(font))
        label.set_fontsize(size)


def name_ticks(axis: Any, names: list[str], **style: Any) -> None:
    axis.set_ticks(range(len(names)), [legible(shortened(name))[0] for name in names], parse_math=False, **style)
    set_names(axis.get_ticklabels(), names)


def shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 8]}…{name[-7:]}"
