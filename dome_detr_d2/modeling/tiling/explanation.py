"""The network's intermediate results for a whole image, put together from its tiles' cores."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..structures import Explanation
from .grid import Tiling
from .network import TorchNetwork
from .preprocessing import Preprocessing


@torch.no_grad()
def explain(network: TorchNetwork, preprocessing: Preprocessing, image: np.ndarray) -> Explanation:
    tiling = Tiling.of(image.shape, preprocessing.tile, preprocessing.overlap)
    density, active = np.zeros(tiling.image_size, np.float32), np.zeros(tiling.image_size, bool)
    kept, dropped = [], []
    for tile, core, source in zip(tiling.tiles, tiling.cores, tiling.cut(image), strict=True):
        pixels, size = preprocessing(source)
        outputs = network.model.network(network.to_device(np.stack([pixels])))
        pyramid = outputs.pyramid
        if pyramid.density is not None and (windows := pyramid.windows) is not None:
            by_pixel = windows.active[0].repeat_interleave(windows.pixels, 0).repeat_interleave(windows.pixels, 1)
            _paste(density, pyramid.density[0], size, tile, core)
            _paste(active, by_pixel[: pyramid.image_size[0], : pyramid.image_size[1]], size, tile, core)

        centres = outputs.proposals.candidates[0, :, :2].numpy(force=True) * size[::-1] + tile[:2]
        in_core = ((core[:2] <= centres) & (centres < core[2:])).all(1)
        chosen = outputs.proposals.kept[0].numpy(force=True)
        kept.append(centres[in_core & chosen])
        dropped.append(centres[in_core & ~chosen])
    return Explanation(density, active, np.concatenate(kept), np.concatenate(dropped))


def _paste(canvas: np.ndarray, values: Tensor, size: tuple[int, int], tile: np.ndarray, core: np.ndarray) -> None:
    resized = F.interpolate(values[None, None].float(), size, mode="nearest-exact")[0, 0].numpy(force=True)
    x0, y0, x1, y1 = core - tile[[0, 1, 0, 1]]
    canvas[core[1] : core[3], core[0] : core[2]] = resized[y0:y1, x0:x1]
