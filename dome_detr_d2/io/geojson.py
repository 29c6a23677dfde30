"""Detections on a map: GeoJSON in WGS84, as RFC 7946 has it."""

import json
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..structures.detections import Detections
from .files import atomic_write

_START = b'{"type": "FeatureCollection", "generator": "dome-detr", "features": ['
_RING = np.array([[0, 0], [0, 1], [1, 1], [1, 0], [0, 0]])
_AT_ONCE = 50_000
_DECIMALS = 9  # Of a degree: a tenth of a millimetre.


def write_geojson(
    found: Detections, class_fields: Sequence[dict[str, Any]], to_wgs84: Callable[[np.ndarray], np.ndarray], path: Path
) -> None:
    """One polygon for each box, with its class's fields, `score` and `pixel_bbox`."""
    with atomic_write(path) as file:
        file.write(_START)
        for start in range(0, len(found), _AT_ONCE):
            some = found[start : start + _AT_ONCE]
            corners = some.boxes[:, None, :2] + _RING * some.boxes[:, None, 2:]
            geometries = _geometries(to_wgs84(corners.reshape(-1, 2)).reshape(corners.shape))
            rows = zip(geometries, some.classes.tolist(), some.scores.tolist(), some.boxes.tolist(), strict=True)
            features = [
                {
                    "type": "Feature",
                    "geometry": shape,
                    "properties": class_fields[k] | {"score": score, "pixel_bbox": box},
                }
                for shape, k, score, box in rows
            ]
            file.write(("," * (start > 0) + "\n" + json.dumps(features)[1:-1]).encode())
        file.write(b"\n]}\n")


def is_our_geojson(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


def _geometries(rings: np.ndarray) -> list[dict[str, Any]]:
    """Anticlockwise, and cut in two where they cross the antimeridian."""
    longitudes = np.unwrap(rings[..., 0], period=360)
    rings[..., 0] = longitudes - 360 * np.floor((longitudes.min(1, keepdims=True) + 180) / 360)
    (ax, ay), (bx, by) = (rings[:, 1] - rings[:, 0]).T, (rings[:, 2] - rings[:, 0]).T
    rings = np.where((ax * by >= ay * bx)[:, None, None], rings, rings[:, ::-1])
    geometries = [{"type": "Polygon", "coordinates": [ring]} for ring in rings.round(_DECIMALS).tolist()]
    for i in np.flatnonzero(rings[..., 0].max(1) > 180):
        west, east = _cut(rings[i], side=-1), _cut(rings[i], side=1) - (360, 0)
        parts = [[part.round(_DECIMALS).tolist()] for part in (west, east)]
        geometries[i] = {"type": "MultiPolygon", "coordinates": parts}
    return geometries


def _cut(ring: np.ndarray, side: int) -> np.ndarray:
    """The part of a convex ring that lies west (-1) or east (1) of 180 degrees."""
    points = []
    for (x0, y0), (x1, y1) in pairwise(ring):
        if side * (x0 - 180) >= 0:
            points.append((x0, y0))
        if (x0 - 180) * (x1 - 180) < 0:
            points.append((180, y0 + (y1 - y0) * (180 - x0) / (x1 - x0)))
    return np.array([*points, points[0]])
