"""Detections and truth in, a protocol's metrics out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from ..data.datasets.records import Record
from ..errors import UserError
from ..structures.detections import Detections, Truth
from .coco_core import CocoCore, Curves
from .lrp import LRP_METRICS, optimal_lrp
from .protocols import ANY_AREA, Protocol, most_objects
from .regions import outside_each, outside_union
from .toolkit import toolkit_curves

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
    if protocol.regions is not None:
        truth, detections = without_regions(records, truth, detections, protocol)

    if protocol.matching == "toolkit":
        return _summarise(
            toolkit_curves(truth, detections, len(records), num_classes, protocol.caps), class_names, protocol
        )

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


def without_regions(
    records: Sequence[Record], truth: Truth, detections: Detections, protocol: Protocol
) -> tuple[Truth, Detections]:
    keep_truth, kept = [], []
    for record, objects, found in zip(
        records, truth.by_image(len(records)), detections.by_image(len(records)), strict=True
    ):
        regions = np.concatenate([np.reshape(record.get("ignored_regions", []), (-1, 4)), objects.boxes[objects.crowd]])
        if protocol.regions == "each":
            keep_truth.append(np.ones(len(objects), bool))
            kept.append(found[outside_each(found.boxes, regions)])
        elif "height" not in record:
            raise UserError(
                f"The {protocol.name} protocol needs the size of the image {record['file_name']}. Put the images "
                "beside the annotations, or give --image-sizes."
            )
        else:
            stays = outside_union(
                np.concatenate([objects.boxes, found.boxes]), regions, (record["height"], record["width"])
            )
            keep_truth.append(stays[: len(objects)])
            kept.append(found[stays[len(objects) :]])
    return truth[np.concatenate(keep_truth)], Detections.join(kept)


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
