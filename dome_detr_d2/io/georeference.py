"""Where on the Earth an image lies, from its header and the files beside it. This needs rasterio."""

import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from .files import PathLike, read_text
from .headers import GDAL_DRIVERS, GEO_EXTRA, local_image, read_format
from .images import read_layout
from .orientation import to_stored
from .sidecars import find_sidecar, find_world_file, read_world_file

_EARTH_RADIUS = 6_371_000  # A sphere's distances are right to half a percent.


class NotGeoreferenced(UserError):
    """An image lacks a position or a coordinate system. Nothing about it is damaged."""


@dataclass(frozen=True)
class Georeference:
    """
    Attributes:
        placement: an affine transform from pixels to the coordinate system `crs`, or ground control points.
        size, orientation: as `read_layout` gives them. A placement is for the pixels as they are stored.
    """

    path: Path
    placement: Any
    crs: Any
    size: tuple[int, int]
    orientation: int

    def to_wgs84(self, points: np.ndarray) -> np.ndarray:
        """(longitude, latitude) for points (N, 2) as (x, y) in the upright image, from its outer corner."""
        from rasterio.transform import xy
        from rasterio.warp import transform

        from .gdal import gdal_session

        points = to_stored(points, self.size, self.orientation)
        with gdal_session(self.path):
            xs, ys = xy(self.placement, points[:, 1], points[:, 0], offset="ul")
            places = np.transpose(transform(self.crs, "EPSG:4326", xs, ys))
        if not (np.abs(places) <= (540, 90)).all():  # Some grids count longitudes up to 360, and a little beyond.
            raise UserError(f"The georeferencing of {self.path} puts it outside the Earth.")
        places[:, 0] -= 360 * np.round(places[:, 0] / 360)
        return places

    def resolution(self) -> np.ndarray:
        """The metres of ground (across, down) that the pixel at the upright image's centre covers."""
        centre = np.array(self.size[::-1]) / 2
        longitudes, latitudes = np.radians(self.to_wgs84(centre + np.array([[0, 0], [1, 0], [0, 1]]))).T
        points = np.cos(latitudes) * np.cos(longitudes), np.cos(latitudes) * np.sin(longitudes), np.sin(latitudes)
        return _EARTH_RADIUS * np.linalg.norm(np.transpose(points)[1:] - np.transpose(points)[0], axis=1)


def ground_resolution(path: PathLike) -> np.ndarray | None:
    """`Georeference.resolution`, if the image has one."""
    with suppress(UserError):
        return require_georeference(path).resolution() if may_be_georeferenced(local_image(path)) else None
    return None


def may_be_georeferenced(path: Path) -> bool:
    """Whether its format or a sidecar file suggests that it is georeferenced."""
    return read_format(path) in GDAL_DRIVERS or bool(find_world_file(path) or find_sidecar(path, ".aux.xml", ".prj"))


def read_georeference(path: PathLike) -> Georeference | None:
    """None if the image cannot be put on a map. `require_georeference` says why."""
    with suppress(UserError):
        return require_georeference(path)
    return None


def require_georeference(path: PathLike) -> Georeference:
    """As in GDAL, an .aux.xml file prevails over the image's header, and that over a world file and a .prj."""
    if not find_spec("rasterio"):
        raise NotGeoreferenced(f"that {GEO_EXTRA}.")
    from rasterio import Affine

    image = local_image(path)
    placements, systems = _read_with_gdal(image)
    if not placements:
        if not (world := find_world_file(image)):
            raise NotGeoreferenced("neither it nor a world file gives its position.")
        placements = [Affine(*read_world_file(world))]
    if not systems:
        if not (prj := find_sidecar(image, ".prj")):
            raise NotGeoreferenced(f"it has a position but no coordinate system. Put one in {image.stem}.prj.")
        systems = [_read_prj(prj)]
    if not (systems[0].is_geographic or systems[0].is_projected):
        raise NotGeoreferenced("its coordinate system is a local one, with no place on the Earth.")
    georeference = Georeference(image, placements[0], systems[0], *read_layout(image))
    georeference.to_wgs84(np.array([georeference.size[::-1]]) / 2)  # Raises if it is not on the Earth.
    return georeference


def _read_with_gdal(image: Path) -> tuple[list[Any], list[Any]]:
    """The placements and the coordinate systems that the .aux.xml file and the header have."""
    from .gdal import gdal_session, open_auxiliary, open_dataset

    declared = []
    if auxiliary := find_sidecar(image, ".aux.xml"):
        with open_auxiliary(auxiliary) as dataset:
            declared.append(_declared_in(dataset))
    if read_format(image) in GDAL_DRIVERS:
        with gdal_session(image), open_dataset(image) as dataset:
            declared.append(_declared_in(dataset))
    return [placement for placement, _ in declared if placement], [crs for _, crs in declared if crs]


def _declared_in(dataset: Any) -> tuple[Any, Any]:
    points, crs = dataset.gcps
    return (points, crs or dataset.crs) if dataset.transform.is_identity else (dataset.transform, dataset.crs)


def _read_prj(path: Path) -> Any:
    from rasterio.crs import CRS
    from rasterio.errors import CRSError

    from .gdal import gdal_session

    text = read_text(path).strip()
    code = re.fullmatch(r"EPSG:\s*(\d+)", text, re.IGNORECASE)
    try:
        with gdal_session(path):  # `from_user_input` would also open files and URLs.
            return CRS.from_epsg(code[1]) if code else CRS.from_wkt(text)
    except CRSError as error:
        raise UserError(f"{path} must hold a coordinate system as WKT, or a code such as EPSG:32633.") from error
