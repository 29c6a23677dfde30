"""Detections on a map: GeoJSON in WGS84, as RFC 7946 has it."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..files import atomic_write
from .tables import Detections

_START = b'{"type": "FeatureCollection", "generator": "dome-detr", "features": ['
_RING = np.array([[0, 0], [0, 1], [1, 1], [1, 0], [0, 0]])
_AT_ONCE = 50_000


def write_geojson(
    found: Detections, class_fields: Sequence[dict[str, Any]], to_wgs84: Callable[[np.ndarray], np.ndarray], path: Path
) -> None:
    """One polygon for each box, with its class's fields, `score` and `pixel_bbox`."""
    by_class = [json.dumps(fields)[1:-1] for fields in class_fields]
    ring = ", ".join(["[%.9f, %.9f]"] * len(_RING))  # A tenth of a millimetre.
    feature = (
        f'\n{{"type": "Feature", "geometry": {{"type": "Polygon", "coordinates": [[{ring}]]}}, '
        '"properties": {%s, "score": %.6f, "pixel_bbox": [%.3f, %.3f, %.3f, %.3f]}}'
    )
    with atomic_write(path) as file:
        file.write(_START)
        for start in range(0, len(found), _AT_ONCE):
            some = found[start : start + _AT_ONCE]
            corners = some.boxes[:, None, :2] + _RING * some.boxes[:, None, 2:]
            rings = _anticlockwise(to_wgs84(corners.reshape(-1, 2)).reshape(corners.shape))
            if not (np.abs(rings) <= (360, 90)).all():
                raise UserError(f"Cannot write {path}: the image's georeferencing puts it outside the Earth.")
            columns = (rings.reshape(len(some), -1), some.classes, some.scores, some.boxes)
            rows = zip(*(column.tolist() for column in columns), strict=True)
            features = (feature % (*points, by_class[k], score, *box) for points, k, score, box in rows)
            file.write(("," * (start > 0) + ",".join(features)).encode())
        file.write(b"\n]}\n")


def is_our_geojson(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


def _anticlockwise(rings: np.ndarray) -> np.ndarray:
    # A box on the antimeridian stays whole, by passing 180 degrees.
    rings[..., 0] = np.unwrap(rings[..., 0], period=360)
    (ax, ay), (bx, by) = (rings[:, 1] - rings[:, 0]).T, (rings[:, 2] - rings[:, 0]).T
    return np.where((ax * by >= ay * bx)[:, None, None], rings, rings[:, ::-1])
