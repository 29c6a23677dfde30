"""The scoring protocols. docs/evaluation.md says where each comes from and how they differ."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..data.datasets.records import Record
from ..errors import UserError

ANY_AREA = (0.0, 1e10)
_MOST_PAIRS = 200_000_000  # Detections times objects, for one image and class: matching holds all their IoUs.


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """
    Attributes:
        scales: the suffix of each scale's metrics, and its range of areas in square pixels, both ends included.
        caps: COCO's maxDets: the numbers of detections at which recall is reported. All other metrics use the last.
        lrp: whether oLRP is reported.
        regions: what ignored regions hide. With "each", detections that one region half covers; with "union",
            detections and objects that the regions together half cover.
        matching: COCO's, or that of VisDrone's toolkit.
    """

    name: str
    scales: dict[str, tuple[float, float]]
    caps: tuple[int, ...]
    lrp: bool = False
    regions: Literal["each", "union"] | None = None
    matching: Literal["coco", "toolkit"] = "coco"


_TINY_SCALES = {"vt": (0, 8.0**2), "t": (8.0**2, 16.0**2), "s": (16.0**2, 32.0**2), "m": (32.0**2, 1e10)}
_COCO_SCALES = {"s": (0, 32.0**2), "m": (32.0**2, 96.0**2), "l": (96.0**2, 1e10)}

PROTOCOLS = {
    protocol.name: protocol
    for protocol in [
        Protocol(name="aitod", scales=_TINY_SCALES, caps=(1, 100, 1500), lrp=True),
        Protocol(name="visdrone", scales=_COCO_SCALES, caps=(1, 10, 100, 500), regions="each"),
        Protocol(name="visdrone-toolkit", scales={}, caps=(1, 10, 100, 500), regions="union", matching="toolkit"),
        Protocol(name="coco", scales=_COCO_SCALES, caps=(1, 10, 100)),
    ]
}


def get_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise UserError(f"There is no protocol {name!r}; choose from {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]


def protocol_for(records: Sequence[Record]) -> Protocol:
    """The protocol for a user's own data: AI-TOD's, with a higher cap if an image has more objects than its cap."""
    protocol, objects = PROTOCOLS["aitod"], most_objects(records)
    if objects <= protocol.caps[-1] or (cap := min(2 * objects, _MOST_PAIRS // objects)) <= protocol.caps[-1]:
        return protocol
    return replace(protocol, name=f"aitod-{cap}", caps=(*protocol.caps, cap))


def most_objects(records: Sequence[Record]) -> int:
    """The largest number of objects of one class in one image."""
    counts = (Counter(item["category_id"] for item in record.get("annotations", [])) for record in records)
    return max((count for own in counts for count in own.values()), default=0)
