"""Plots a training run's losses, AP and learning rate."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .charts import as_picture

_PANELS = {
    "total loss": ["total_loss"],
    "losses": ["loss_vfl", "loss_l1", "loss_giou", "loss_fgl", "loss_ddf", "loss_drfl"],
    "evaluation, %": ["bbox/AP50", "bbox/AP75", "bbox/AP"],
    "learning rate": ["lr"],
}


def draw_curves(metrics: Path) -> np.ndarray:
    """From a run's metrics.json. If a resumed run repeated a step, its later values are used."""
    series: dict[str, dict[int, float]] = defaultdict(dict)
    for line in metrics.read_text().splitlines():
        with suppress(ValueError):  # A run that was killed may have left half a line.
            for key, value in (scalars := json.loads(line)).items():
                series[key][scalars["iteration"] + 1] = value

    figure = Figure((10, 7), dpi=110, layout="constrained")
    for axes, (title, keys) in zip(figure.subplots(2, 2, sharex=True).flat, _PANELS.items(), strict=True):
        for key in (present := [key for key in keys if key in series]):
            steps, values = zip(*sorted(series[key].items()), strict=True)
            axes.plot(steps, values, marker="o" if len(steps) < 20 else None, label=key.removeprefix("bbox/"))
        axes.set(title=title if present else f"{title}: none", yscale="log" if title == "losses" else "linear")
        axes.grid(alpha=0.3)
        if len(present) > 1:
            axes.legend(fontsize=8, ncols=2)
    figure.supxlabel("step")
    return as_picture(figure)
