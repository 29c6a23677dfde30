"""The pictures of `dome-detr inspect`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator, NullFormatter, ScalarFormatter

from ..data.datasets.folder import Dataset
from ..data.datasets.records import Record, Split
from ..errors import UnreadableImage
from ..evaluation.protocols import PROTOCOLS
from ..evaluation.truth import Truth
from ..io.images import open_image
from ..io.pictures import check_replaceable, write_picture
from .boxes import backdrop, draw_classes
from .charts import as_picture, name_ticks, new_chart

_SAMPLES = 4  # Of each split.
_MOST_CLASSES = 80


def write_dataset_pictures(dataset: Dataset, folder: Path) -> None:
    def write(name: str, picture: np.ndarray) -> None:
        check_replaceable(folder / name)
        write_picture(picture, folder / name)

    write("object_sizes.png", object_sizes(dataset.splits))
    write("objects_per_image.png", objects_per_image(dataset.splits))
    write("class_balance.png", class_balance(dataset.splits, dataset.classes.names))
    for name, split in dataset.splits.items():
        for i, record in enumerate(choose_samples(split.records), start=1):
            with suppress(UnreadableImage):  # It is among the dataset's problems.
                write(f"{name}_{i}.jpg", draw_labels(record, split.classes.names, Path(record["file_name"]).name))


def object_sizes(splits: dict[str, Split]) -> np.ndarray:
    axes = new_chart("Object sizes, over AI-TOD's scale bins", "the root of the box's area, px", "boxes")
    sides = [np.sqrt(Truth.from_records(split.records).areas.clip(1, 1e10)) for split in splits.values()]
    every = np.concatenate(sides)
    top = np.ceil(np.log2(max(every.max(), 64)) + 0.01)
    axes.hist(sides, 2 ** np.arange(0, top + 0.1, 0.25), stacked=True, label=list(splits))
    axes.set_xscale("log", base=2)
    axes.set(xlim=(1, 2**top), ylim=(0, 1.25 * axes.get_ylim()[1]))
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    for name, areas in PROTOCOLS["aitod"].scales.items():
        low, high = np.sqrt(areas).clip(1, 2**top)
        axes.axvline(low, color="0.4", linestyle=":")
        label = f"{name}\n{np.mean((low <= every) & (every < high)):.0%}"
        axes.text(np.sqrt(low * high), 0.98, label, transform=axes.get_xaxis_transform(), ha="center", va="top")
    axes.figure.legend(loc="outside right upper")
    return as_picture(axes.figure)


def objects_per_image(splits: dict[str, Split]) -> np.ndarray:
    counts = [[len(record["annotations"]) for record in split.records] for split in splits.values()]
    every = np.concatenate(counts)
    axes = new_chart(f"Objects an image: median {np.median(every):g}, most {every.max()}", "objects", "images")
    width = every.max() // 50 + 1
    axes.hist(counts, np.arange(0, every.max() + width + 1, width) - 0.5, stacked=True, label=list(splits))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    axes.figure.legend(loc="outside right upper")
    return as_picture(axes.figure)


def class_balance(splits: dict[str, Split], names: Sequence[str]) -> np.ndarray:
    counts = [split.class_counts() for split in splits.values()]
    classes, totals = zip(*sum(counts, Counter()).most_common(_MOST_CLASSES), strict=True)
    title = "Class balance" + (f": the {len(classes)} commonest of {len(names)}" if len(classes) < len(names) else "")
    axes = new_chart(title, "boxes", "", size=(7, 2 + 0.22 * len(classes)))
    left = np.zeros(len(classes))
    for name, own in zip(splits, counts, strict=True):
        bars = axes.barh(range(len(classes)), [own[k] for k in classes], left=left, label=name)
        left = left + [own[k] for k in classes]
    axes.bar_label(bars, totals, padding=2, size=8)
    axes.set(xlim=(0, 1.12 * totals[0]), ylim=(len(classes) - 0.5, -0.5))
    name_ticks(axes.yaxis, [names[k] for k in classes])
    axes.figure.legend(loc="outside right upper")
    return as_picture(axes.figure)


def choose_samples(records: list[Record]) -> Iterator[Record]:
    """From the most crowded image to the least crowded that has objects."""
    ranked = sorted((record for record in records if record["annotations"]), key=lambda x: -len(x["annotations"]))
    return (ranked[i] for i in np.linspace(0, len(ranked) - 1, min(_SAMPLES, len(ranked))).astype(int))


def draw_labels(record: Record, names: Sequence[str], caption: str) -> np.ndarray:
    picture, scale = backdrop(open_image(record["file_name"]), at_least=1000)
    truth = Truth.from_records([record])
    return draw_classes(picture, truth.corners * scale, truth.classes.tolist(), names, caption)
