"""The four panels of the paper's figure 8: detections, density, active windows and queries, and what was skipped."""

from collections.abc import Sequence

import cv2
import numpy as np
from detectron2.structures import Instances

from ..modeling.structures import Explanation
from .boxes import LARGEST_JPEG, choose_scale, draw_detections, rescale
from .legend import with_legend

_SMALLEST_PANEL = 600
_KEPT, _DROPPED, _SKIPPED = (60, 255, 60), (70, 130, 255), (150, 60, 200)


def draw_explanation(
    image: np.ndarray, instances: Instances, explanation: Explanation, class_names: Sequence[str]
) -> np.ndarray:
    """Two panels above two. A small image is enlarged, and a very long one shrunk."""
    zoom = choose_scale(image.shape, _SMALLEST_PANEL, LARGEST_JPEG // 2)
    heat = cv2.applyColorMap((255 * explanation.density).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    windows = np.where(explanation.active[..., None], image, image // 4)
    windows[~explanation.looked_at] += np.array(_SKIPPED, np.uint8) // 2
    shares = [(f"active windows: {explanation.active.mean():.0%}", None)]
    skipped = [(f"skipped: {1 - explanation.looked_at.mean():.0%}", _SKIPPED)]
    queries = rescale(image // 2, zoom)
    for points, colour in [(explanation.dropped, _DROPPED), (explanation.kept, _KEPT)]:
        for x, y in (points * zoom).astype(int).tolist():
            cv2.circle(queries, (x, y), 1, colour, cv2.FILLED)

    counts = [(f"queries kept: {len(explanation.kept)}", _KEPT), (f"dropped: {len(explanation.dropped)}", _DROPPED)]
    panels = [
        draw_detections(image, instances, class_names, _SMALLEST_PANEL, LARGEST_JPEG // 2),
        with_legend(rescale(heat, zoom), [("density (DeFE)", None)]),
        with_legend(rescale(windows, zoom), [*shares, *skipped]),
        with_legend(queries, counts),
    ]
    height = max(len(panel) for panel in panels)
    framed = [np.pad(panel, [(2, 2 + height - len(panel)), (2, 2), (0, 0)], constant_values=24) for panel in panels]
    return np.vstack([np.hstack(framed[:2]), np.hstack(framed[2:])])
