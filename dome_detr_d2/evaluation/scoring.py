"""Computes a protocol's AP, AR and oLRP from detections and the ground truth."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from ..data.datasets.records import Record
from ..structures.detections import Detections
from .coco_core import CocoCore, Curves
from .lrp import LRP_METRICS, optimal_lrp
from .protocols import ANY_AREA, Protocol, most_objects
from .regions import without_regions
from .toolkit import toolkit_curves
from .truth import Truth

logger = logging.getLogger(__name__)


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
    """`detections.images` index `records`, which are `in_scoring_order`. A class of -1 is one that is not scored."""
    truth, num_classes = Truth.from_records(records), len(class_names)
    if (objects := most_objects(records)) > protocol.caps[-1]:
        logger.warning(
            f"An image has {objects} objects of one class, but the protocol {protocol.name} scores only its best "
            f"{protocol.caps[-1]} detections. The other objects count as missed."
        )
    truth, detections = without_regions(records, truth, detections, protocol)

    if protocol.matching == "toolkit":
        curves = toolkit_curves(truth, detections, len(records), num_classes, protocol.caps)
        return _summarise(curves, class_names, protocol)

    if (detections.classes < 0).any():
        detections = detections[detections.classes >= 0]
    core = CocoCore(truth, detections, len(records), num_classes)
    scores = _summarise(core.curves([ANY_AREA, *protocol.scales.values()], protocol.caps), class_names, protocol)
    if protocol.lrp:
        lrp = optimal_lrp(truth, detections, core.matches(protocol.caps[-1]), num_classes)
        scores.metrics |= {name: _class_mean(np.array([[row[name] for row in lrp]])) for name in LRP_METRICS}
        for name, row in zip(class_names, lrp, strict=True):
            scores.per_class[name] |= row
    return scores


def _summarise(curves: Curves, class_names: Sequence[str], protocol: Protocol) -> Scores:
    precision, recall = curves.precision, curves.recall
    # Every array here is (thresholds, classes).
    headline = {"AP": precision[:, :, 0], "AP50": precision[:1, :, 0], "AP75": precision[5:6, :, 0]}
    arrays = headline | {f"AP{scale}": precision[:, :, i] for i, scale in enumerate(protocol.scales, start=1)}
    arrays |= {f"AR{cap}": recall[:, :, 0, i] for i, cap in enumerate(protocol.caps)}
    arrays |= {f"AR{scale}": recall[:, :, i, -1] for i, scale in enumerate(protocol.scales, start=1)}
    return Scores(
        protocol=protocol.name,
        metrics={name: _class_mean(values, curves.class_weights) for name, values in arrays.items()},
        per_class={
            class_name: {name: float(values[:, k].mean()) for name, values in headline.items()}
            for k, class_name in enumerate(class_names)
        },
    )


def _class_mean(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Over the thresholds, and over the classes for which the value is defined."""
    by_class = values.mean(0)
    defined = ~np.isnan(by_class)
    if not defined.any():
        return np.nan
    return float(np.average(by_class[defined], weights=None if weights is None else weights[defined]))
