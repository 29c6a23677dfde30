"""Tells from georeferencing and GPS positions which images overlap on the ground."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags
from scipy.spatial import KDTree

from ....errors import UserError
from ....io.georeference import read_georeference
from ....io.images import open_header
from ..records import Record

_EARTH_RADIUS = 6.371e6
_USUAL_HEIGHT, _USUAL_FOCAL_LENGTH = 60.0, 24.0  # In metres, and in mm for a film 36 mm wide.
_HEIGHT_IN_XMP = re.compile(rb"RelativeAltitude\W+(\d+(?:\.\d+)?)")
_IMAGES_ACROSS_A_CELL = 4
_INSET = 0.99  # Tiles that only touch do not overlap, whatever the rounding.


@dataclass
class Footprint:
    """A rectangle on the ground, in metres from the Earth's centre, so that no meridian or pole is a special case."""

    centre: np.ndarray  # (3,)
    half_sides: np.ndarray  # (2, 3)
    is_mapped: bool  # If not, it is a guess around a photo's position.

    def part(self, low: np.ndarray, high: np.ndarray) -> "Footprint":
        """The part between two normalised corners (x, y). A photo's heading is unknown, so its parts get the whole."""
        if not self.is_mapped:
            return self
        return Footprint(
            self.centre + (low + high - 1) @ self.half_sides, self.half_sides * (high - low)[:, None], True
        )

    def cell(self) -> str:
        """A name for the place, which the images nearby share."""
        side = _IMAGES_ACROSS_A_CELL * 2.0 ** round(math.log2(2 * np.linalg.norm(self.half_sides, axis=1).max()))
        return str((self.centre // side).astype(int).tolist())


def read_footprint(record: Record) -> Footprint | None:
    with suppress(UserError):
        if georeference := read_georeference(record["file_name"]):
            middles = np.array([[0, 0.5], [0.5, 0], [1, 0.5], [0.5, 1]]) * (record["width"], record["height"])
            edges = _in_metres(georeference.to_wgs84(middles))
            half_sides = (edges[2:] - edges[:2]) / 2
            return Footprint(edges.mean(0), half_sides, True) if half_sides.any(1).all() else None
        return _around_a_photo(record["file_name"])
    return None


def overlaps(footprints: Sequence[Footprint | None]) -> np.ndarray:
    """(2, links): the indices of those that share some ground."""
    placed = {i: footprint for i, footprint in enumerate(footprints) if footprint}
    links = [np.zeros((2, 0), int)]
    if placed:
        index = np.array(list(placed))
        centres, halves = (np.array([vars(x)[key] for x in placed.values()]) for key in ("centre", "half_sides"))
        tree = KDTree(centres)
        for i, reach in enumerate(2 * np.linalg.norm(halves, axis=(1, 2))):  # Each pair is found from its larger one.
            near = np.array(tree.query_ball_point(centres[i], reach))
            # Separating axis test: two rectangles are disjoint if their projections on one of their sides are.
            sides = np.concatenate([np.broadcast_to(halves[i], halves[near].shape), halves[near]], axis=1)
            distance = np.abs(sides @ (centres[near] - centres[i])[..., None])[..., 0]
            near = near[(distance < _INSET * np.abs(sides @ sides.transpose(0, 2, 1)).sum(2)).all(1)]
            links.append(index[np.stack([np.full(len(near), i), near])])
    return np.hstack(links)


def mapped_overlaps(footprints: Iterable[Footprint | None]) -> np.ndarray:
    """The overlaps between georeferenced images, which unlike those of photos are certain."""
    return overlaps([footprint if footprint and footprint.is_mapped else None for footprint in footprints])


def _around_a_photo(file: str) -> Footprint | None:
    """A square as wide as the camera sees when it looks straight down."""
    with open_header(file) as image:
        exif, xmp = image.getexif() if "exif" in image.info else None, image.info.get("xmp", b"")
        if exif is None:
            return None
        gps, camera = exif.get_ifd(ExifTags.IFD.GPSInfo), exif.get_ifd(ExifTags.IFD.Exif)
    try:
        east = _degrees(gps[ExifTags.GPS.GPSLongitude]) * (-1 if gps.get(ExifTags.GPS.GPSLongitudeRef) == "W" else 1)
        north = _degrees(gps[ExifTags.GPS.GPSLatitude]) * (-1 if gps.get(ExifTags.GPS.GPSLatitudeRef) == "S" else 1)
        focal_length = float(camera.get(ExifTags.Base.FocalLengthIn35mmFilm) or _USUAL_FOCAL_LENGTH)
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
    if not (east or north) or not math.isfinite(east + north + focal_length):  # What cameras write without a fix.
        return None
    height = max(float(found[1]), 1) if (found := _HEIGHT_IN_XMP.search(xmp)) else _USUAL_HEIGHT
    directions = _in_metres(np.array([[east + 90, 0], [east, north + 90]])) / _EARTH_RADIUS
    return Footprint(_in_metres(np.array([[east, north]]))[0], directions * height * 18 / focal_length, False)


def _degrees(parts: Sequence[float]) -> float:
    return sum(float(part) / 60**i for i, part in enumerate(parts))


def _in_metres(places: np.ndarray) -> np.ndarray:
    longitude, latitude = np.radians(places).T
    across = np.cos(latitude)
    return _EARTH_RADIUS * np.stack([across * np.cos(longitude), across * np.sin(longitude), np.sin(latitude)], axis=1)
