"""The network's intermediate results for a whole image, put together from its tiles' cores."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..structures import Explanation, Outputs, Size
from .network import TorchNetwork
from .preprocessing import Preprocessing
from .regions import Regions
from .views import Source, View, Viewfinder


def explain(network: TorchNetwork, viewfinder: Viewfinder, source: Source) -> Explanation:
    size, views = source.pixels.shape[:2], viewfinder(source).views
    parts = [_explain_view(network, viewfinder.planner.preprocessing, view) for view in views]
    density, active, looked_at = (
        np.max([_resized(torch.from_numpy(getattr(part, name)), size) for part in parts], axis=0)
        for name in ("density", "active", "looked_at")
    )
    kept, dropped = (
        np.concatenate([getattr(part, name) / view.image.zoom for part, view in zip(parts, views, strict=True)])
        for name in ("kept", "dropped")
    )
    return Explanation(density, active > 0, kept, dropped, looked_at > 0)


@torch.no_grad()
def _explain_view(network: TorchNetwork, preprocessing: Preprocessing, view: View) -> Explanation:
    image, layout = view.image, view.layout
    maps = density, active, looked_at = [np.zeros(layout.image_size, kind) for kind in (np.float32, bool, bool)]
    kept, dropped = [np.zeros((0, 2))], [np.zeros((0, 2))]
    for index, source in enumerate(layout.cut(image)):
        tiles, cores, origins = layout.shown_in(index)
        pixels, size = preprocessing(source, layout.input_size(index))
        images = network.to_device(np.stack([pixels]))
        if isinstance(layout, Regions):
            places = torch.tensor(np.pad(origins, [(0, 0), (1, 0)]), device=images.device)
            outputs = network.model.network(images, tiles=(places, layout.size))
            shown, origins = [_of_tile(outputs, i, layout.size) for i in range(len(tiles))], 0 * origins
        else:
            shown = [_of_tile(network.model.network(images), 0, size)] * len(tiles)

        for (own_maps, candidates, chosen), shift, core in zip(shown, tiles[:, :2] - origins, cores, strict=True):
            x0, y0, x1, y1 = core - np.tile(shift, 2)
            for whole, own in zip(maps, own_maps, strict=True):
                whole[core[1] : core[3], core[0] : core[2]] = own[y0:y1, x0:x1]
            centres = candidates + shift
            in_core = ((core[:2] <= centres) & (centres < core[2:])).all(1)
            kept.append(centres[in_core & chosen])
            dropped.append(centres[in_core & ~chosen])
    return Explanation(density, active, np.concatenate(kept), np.concatenate(dropped), looked_at)


def _of_tile(outputs: Outputs, index: int, size: Size) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """For one of a batch, at `size`: the explanation's three maps, the candidates' centres, and which were kept."""
    pyramid, proposals, maps = outputs.pyramid, outputs.proposals, [np.zeros(size), np.zeros(size)]
    if pyramid.density is not None and (windows := pyramid.windows) is not None:
        by_pixel = windows.active[index].repeat_interleave(windows.pixels, 0).repeat_interleave(windows.pixels, 1)
        by_pixel = by_pixel[: pyramid.image_size[0], : pyramid.image_size[1]]
        maps = [_resized(pyramid.density[index], size), _resized(by_pixel, size)]
    centres = proposals.candidates[index, :, :2].numpy(force=True) * size[::-1]
    return [*maps, np.ones(size)], centres, proposals.kept[index].numpy(force=True)


def _resized(values: Tensor, size: Size) -> np.ndarray:
    return F.interpolate(values[None, None].float(), size, mode="nearest-exact")[0, 0].numpy(force=True)
