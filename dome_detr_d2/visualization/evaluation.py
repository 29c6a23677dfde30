"""An evaluation's pictures."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..data.datasets.parts import open_record
from ..data.datasets.records import Record
from ..errors import UnreadableImage
from ..evaluation.diagnosis import THRESHOLD, Diagnosis, diagnose
from ..evaluation.evaluator import TinyObjectEvaluator
from ..evaluation.protocols import Protocol
from ..evaluation.scoring import Scores
from ..io.bands import BandSelection
from .boxes import backdrop, draw_boxes
from .charts import as_picture, name_ticks, new_chart, set_names
from .legend import with_legend

_WORST_IMAGES = 8
_MOST_CURVES = 10
_GREEN, _RED, _BLUE = (60, 255, 60), (255, 50, 50), (60, 150, 255)


def draw_evaluation(evaluator: TinyObjectEvaluator, band_selection: BandSelection) -> Iterator[tuple[str, np.ndarray]]:
    """Each picture of the evaluator's last outcome, with a file name for it."""
    outcome, names = evaluator.outcome, evaluator.classes.names
    assert outcome is not None
    diagnosis = diagnose(evaluator.records, outcome.detections, len(names), evaluator.protocol)
    yield "precision_recall.png", precision_recall(diagnosis, names)
    yield "ap_by_scale.png", ap_by_scale(outcome.scores, evaluator.protocol)
    yield "confusion.png", confusion_matrix(diagnosis, names)
    yield "windows_and_queries.png", windows_and_queries(*outcome.counts.T)
    for rank, picture in enumerate(worst_images(diagnosis, evaluator.records, band_selection), start=1):
        yield f"worst_{rank}.jpg", picture


def worst_images(
    diagnosis: Diagnosis, records: Sequence[Record], band_selection: BandSelection
) -> Iterator[np.ndarray]:
    """Pictures of the images with the most false positives and missed objects."""
    errors = np.bincount(np.concatenate([diagnosis.false.images, diagnosis.missed.images]), minlength=len(records))
    kinds = [("true", _GREEN, diagnosis.hits), ("missed", _BLUE, diagnosis.missed), ("false", _RED, diagnosis.false)]
    for image in np.argsort(-errors, kind="stable")[:_WORST_IMAGES]:
        try:
            picture, scale = backdrop(open_record(records[image], band_selection), at_least=1000)
        except UnreadableImage:  # The evaluation has named it.
            continue
        entries: list = []
        for name, colour, table in kinds:
            boxes = table[table.images == image].corners
            draw_boxes(picture, boxes * scale, [colour] * len(boxes))
            entries.append((f"{name}: {len(boxes)}", colour))
        caption = f"score ≥ {THRESHOLD}, IoU ≥ 0.5; {Path(records[image]['file_name']).name}"
        yield with_legend(picture, [*entries, (caption, None)])


def precision_recall(diagnosis: Diagnosis, names: Sequence[str]) -> np.ndarray:
    axes = new_chart("Precision and recall at IoU 0.5", "recall", "precision", size=(8, 4.5))
    by_frequency = sorted(diagnosis.curves, key=lambda k: -diagnosis.confusion[k].sum())
    lines = []
    for rank, k in enumerate(by_frequency):
        recall, precision = diagnosis.curves[k]
        style = {} if rank < _MOST_CURVES else {"color": "0.8", "zorder": 1}
        lines += axes.step([0, *recall, max(recall, default=0)], [max(precision, default=0), *precision, 0], **style)
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    named = by_frequency[:_MOST_CURVES]
    legend = axes.figure.legend(lines[:_MOST_CURVES], ["class"] * len(named), loc="outside right upper")
    set_names(legend.get_texts(), [names[k] for k in named])
    return as_picture(axes.figure)


def ap_by_scale(scores: Scores, protocol: Protocol) -> np.ndarray:
    axes = new_chart(f"AP by object size ({protocol.name} protocol)", "the root of the box's area, px", "AP, %")
    labels = {"AP": "all"} | {
        f"AP{name}": f"{name}: {low**0.5:.0f}" + (f" to {high**0.5:.0f}" if high < 1e9 else " and more")
        for name, (low, high) in protocol.scales.items()
    }
    values = 100 * np.array([scores.metrics[metric] for metric in labels])
    bars = axes.bar(list(labels.values()), np.nan_to_num(values), color=["0.5"] + ["C0"] * len(protocol.scales))
    axes.bar_label(bars, ["no objects" if np.isnan(value) else f"{value:.1f}" for value in values])
    axes.set(ylim=(0, 105))
    return as_picture(axes.figure)


def confusion_matrix(diagnosis: Diagnosis, names: Sequence[str]) -> np.ndarray:
    counts, side = diagnosis.confusion, min(4.5 + 0.3 * len(names), 20)
    title = f"Confusion at score ≥ {THRESHOLD}, IoU ≥ 0.5\nshaded by the share of the row"
    axes = new_chart(title, "detected as", "labelled as", size=(side + 0.5, side))
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)
    name_ticks(axes.xaxis, [*names, "(missed)"], rotation=45, ha="right", rotation_mode="anchor")
    name_ticks(axes.yaxis, [*names, "(nothing)"])
    return as_picture(axes.figure)


def windows_and_queries(queries: np.ndarray, windows: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """The paper's figures 6 and 7, from three counts for each image."""
    figure = Figure((10, 4.2), dpi=110, layout="constrained")
    figure.suptitle("What each image cost, summed over its tiles")
    panels = {"active windows": windows, "queries": queries}
    for axes, (name, counts) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.scatter(objects, counts, s=10, alpha=0.5, linewidths=0)
        axes.set(xlabel="objects", ylabel=name, ylim=(0, 1.08 * max(counts.max(), 1)))
        axes.grid(alpha=0.3)
    axes.plot([0, objects.max()], [0, objects.max()], "--", color="0.5", label="one query an object")
    axes.legend(loc="best")
    return as_picture(figure)
