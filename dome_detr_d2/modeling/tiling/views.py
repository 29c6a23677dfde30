"""From an image to the views of it that the detector gets: each a zoom, and the places to look at in it."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from ...errors import UserError
from ...io.files import PathLike
from ...io.georeference import ground_resolution
from ...io.images import Pixels, open_image
from ...io.zooming import MOST_ZOOM, Zoomed, zoom_to
from ...structures.detections import Detections
from ..density_pass import CELL
from .grid import Layout
from .planning import Planner, Scanner
from .preprocessing import Preprocessing
from .scales import SMALLEST_SIZE, SURE, further_levels, merge_levels, typical_size

_SCALES = (1 / 64, 8)
_RESCAN = 0.75
_ENLARGED_SHARE = 0.85  # Enlarging too far costs more accuracy, and more time, than stopping short.
_MOST_ZOOM_FOR_DETAIL = 2**-SMALLEST_SIZE


@dataclass
class Source:
    """
    Attributes:
        name: what messages call the image.
        resolution: the metres of ground (across, down) that a pixel covers, if its file says.
    """

    pixels: Pixels
    name: str = "An image"
    resolution: np.ndarray | None = None

    @classmethod
    def open(cls, path: PathLike, preprocessing: Preprocessing) -> "Source":
        pixels = open_image(path, preprocessing)
        return cls(pixels, str(path), ground_resolution(path) if preprocessing.resolution else None)


@dataclass
class View:
    image: Zoomed
    layout: Layout
    level: float = 0.0


@dataclass
class Views:
    """
    Attributes:
        views: the first is for most of the objects.
        scanned, sizes: the image as the density pass saw it, and the map that the levels refer to.
        doubt: why the detections cannot be trusted, if the image's scale is beyond the range that works.
    """

    scanned: Zoomed
    views: list[View]
    sizes: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))
    doubt: str | None = None

    @property
    def scale(self) -> float:
        return float(np.sqrt(self.views[0].image.zoom.prod()))

    def merge(self, found: list[Detections]) -> Detections:
        """From each view's detections, in its own pixels, to the image's, in its own."""
        zoom = self.scanned.zoom
        scaled = [_scaled(own, zoom / view.image.zoom) for own, view in zip(found, self.views, strict=True)]
        return _scaled(merge_levels(scaled, [view.level for view in self.views], self.sizes), 1 / zoom)


@dataclass
class Viewfinder:
    """The zoom follows `scale` if that is given, or else the ground resolution, or else the objects' sizes.

    Attributes:
        scanner: without one, the detector looks everywhere and no size is known.
    """

    planner: Planner
    scanner: Scanner | None = None
    scale: float | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and not _SCALES[0] <= self.scale <= _SCALES[1]:
            raise UserError(f"The scale must be from 1/{1 / _SCALES[0]:g} to {_SCALES[1]}; got {self.scale}.")

    def __call__(self, source: Source) -> Views:
        wanted, stated = self.planner.preprocessing.resolution, source.resolution
        if self.scale is not None:
            return self._views(source.pixels, np.full(2, self.scale), is_stated=True)
        views = self._views(source.pixels, zoom_to(wanted, stated), wanted is not None and stated is not None)
        if wanted is not None and stated is not None:
            needed = np.sqrt(stated.prod()) / wanted
            cause = f"pixels are {needed:.1f} times as coarse as"
        else:
            needed, cause = views.scale ** (1 / _ENLARGED_SHARE), "objects seem far smaller than"
        if needed > _MOST_ZOOM_FOR_DETAIL:
            views.doubt = f"{source.name}: its {cause} those in training, so many objects may be missed."
        return views

    def _views(self, pixels: Pixels, zoom: np.ndarray, is_stated: bool) -> Views:
        image, settings, scanner = Zoomed(pixels, zoom), self.planner.preprocessing, self.scanner
        tolerance = scanner.tolerance if scanner and self.scale is None and not settings.stretch else None
        if scanner is None or (tolerance is None and not (scanner.threshold > 0 and settings.may_skip)):
            return Views(image, [View(image, self.planner(image.shape))])
        density, sizes = scanner(image)
        main = typical_size(density, sizes) if tolerance is not None and not is_stated else None
        if main is None or tolerance is None or abs(main) <= tolerance:
            main = 0.0
        elif main < 0:  # A second look would take the enlarged image's blur for size.
            main *= _ENLARGED_SHARE
        elif main > _RESCAN:  # The pass, too, is at its best near the known size.
            density, sizes = scanner(image := Zoomed(pixels, zoom * 2**-main))
            main = typical_size(density, sizes) or 0.0

        def view(level: float, density: np.ndarray, threshold: float) -> View:
            shown = Zoomed(pixels, (image.zoom * 2**-level).clip(max=MOST_ZOOM) if level else image.zoom)
            return View(shown, self.planner(shown.shape, _resampled(density, image, shown), threshold), level)

        further = further_levels(density, sizes, main) if tolerance is not None else []
        others = [view(level, own, scanner.threshold or SURE) for level, own in further]
        return Views(image, [view(main, density, scanner.threshold), *others], sizes)


def _resampled(density: np.ndarray, scanned: Zoomed, shown: Zoomed) -> np.ndarray:
    """The map for another zoom. No peak is lost between its cells."""
    if scanned.shape == shown.shape:
        return density
    across, down = step = scanned.zoom / shown.zoom
    widened = cv2.dilate(density, np.ones((2 * round(step.max() / 2 - 0.01) + 1,) * 2, np.uint8))
    rows, columns = (
        ((np.arange(-(-length // CELL)) + 0.5) * own).astype(int).clip(max=cells - 1)
        for length, own, cells in zip(shown.shape, (down, across), density.shape, strict=False)
    )
    return widened[np.ix_(rows, columns)]


def _scaled(found: Detections, factors: np.ndarray) -> Detections:
    return replace(found, boxes=found.boxes * np.tile(factors, 2))
