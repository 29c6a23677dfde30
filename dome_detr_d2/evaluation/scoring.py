"""Detections and truth in, a protocol's metrics out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from ..data.coco import Record
from .coco_core import CocoCore
from .lrp import LRP_METRICS, optimal_lrp
from .protocols import ANY_AREA, Protocol
from .tables import Detections, Truth


@dataclass
class Scores:
    """Fractions, and NaN where a metric is undefined."""

    protocol: str
    metrics: dict[str, float]
    per_class: dict[str, dict[str, float]]

    def __str__(self) -> str:
        def cell(metric: str, value: float) -> str:
            return "-" if np.isnan(value) else f"{value:.3f}" if metric.endswith("threshold") else f"{100 * value:.1f}"

        def table(rows: list[dict[str, str]]) -> str:
            return tabulate(rows, headers="keys", disable_numparse=True, stralign="right")

        families = [{m: cell(m, v) for m, v in self.metrics.items() if m.startswith(f)} for f in ("AP", "AR", "oLRP")]
        classes = [{"class": name} | {m: cell(m, v) for m, v in row.items()} for name, row in self.per_class.items()]
        tables = [*(table([family]) for family in families if family), table(classes)]
        return "\n\n".join([f"Protocol {self.protocol}, in percent:", *tables])


def in_scoring_order(records: Sequence[Record]) -> list[Record]:
    """By ascending id, as the benchmarks' tools pool images. The order decides between equal scores."""
    return sorted(records, key=lambda record: (isinstance(record["image_id"], str), record["image_id"]))


def score(records: Sequence[Record], detections: Detections, class_names: Sequence[str], protocol: Protocol) -> Scores:
    """`detections.images` index `records`, which are `in_scoring_order`."""
    truth = Truth.from_records(records)
    core = CocoCore(truth, detections, len(records), len(class_names))
    curves = core.curves([ANY_AREA, *protocol.scales.values()], protocol.caps)
    precision, recall = curves.precision, curves.recall

    # Every array here is (thresholds, classes).
    headline = {"AP": precision[:, :, 0], "AP50": precision[:1, :, 0], "AP75": precision[5:6, :, 0]}
    arrays = headline | {f"AP{scale}": precision[:, :, i] for i, scale in enumerate(protocol.scales, start=1)}
    arrays |= {f"AR{cap}": recall[:, :, 0, i] for i, cap in enumerate(protocol.caps)}
    arrays |= {f"AR{scale}": recall[:, :, i, -1] for i, scale in enumerate(protocol.scales, start=1)}
    metrics = {name: _mean_of_defined(values) for name, values in arrays.items()}
    per_class = [
        {name: float(values[:, k].mean()) for name, values in headline.items()} for k in range(len(class_names))
    ]

    if protocol.lrp:
        lrp = optimal_lrp(truth, detections, core.matches(protocol.caps[-1]), len(class_names))
        metrics |= {name: _mean_of_defined(np.array([row[name] for row in lrp])) for name in LRP_METRICS}
        per_class = [row | more for row, more in zip(per_class, lrp, strict=True)]
    return Scores(protocol.name, metrics, dict(zip(class_names, per_class, strict=True)))


def _mean_of_defined(values: np.ndarray) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else np.nan
