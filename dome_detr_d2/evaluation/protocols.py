"""The scoring protocols. docs/evaluation.md says where each comes from and how they differ."""

from dataclasses import dataclass

from ..errors import UserError

ANY_AREA = (0.0, 1e10)


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """
    Attributes:
        scales: the suffix of each scale's metrics, and its range of areas in square pixels, both ends included.
        caps: numbers of detections at which recall is reported. The last one holds for everything else.
        lrp: whether oLRP is reported.
    """

    name: str
    scales: dict[str, tuple[float, float]]
    caps: tuple[int, ...]
    lrp: bool = False


_TINY_SCALES = {"vt": (0, 8.0**2), "t": (8.0**2, 16.0**2), "s": (16.0**2, 32.0**2), "m": (32.0**2, 1e10)}

PROTOCOLS = {
    protocol.name: protocol
    for protocol in [
        Protocol(name="aitod", scales=_TINY_SCALES, caps=(1, 100, 1500), lrp=True),
    ]
}


def get_protocol(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise UserError(f"There is no protocol {name!r}; choose from {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]
