"""The model: the network, its losses, and the tiling that fits it to images of any size.

Shapes in docstrings use these letters:

    B  images          C  channels                 K  classes
    Q  queries         L  decoder layers           N  objects
    W  windows         S  tokens of one window     T  tokens of the whole pyramid

Boxes are (cx, cy, w, h) as shares of the image and "corners" are (x0, y0, x1, y1), unless a docstring says pixels.
Sizes are (height, width). What varies between images is padded to the batch's longest, with a `valid` mask.
"""

from .backbone import PlainNet, SlimHGNetV2, TimmBackbone
from .decoder.decoder import Decoder
from .decoder.denoising import Denoiser
from .decoder.paqi import PAQI
from .decoder.selection import QuerySelector
from .density_pass import DensityPass
from .losses.criterion import Criterion
from .losses.dense import DenseSupervision
from .losses.drfl import DRFL
from .losses.matcher import HungarianMatcher, OverlapMatcher
from .meta_arch import DomeDETR
from .neck.defe import DeFE
from .neck.hybrid_encoder import HybridEncoder
from .neck.mwas import MWAS
from .neck.neck import Neck
from .neck.top_down import TopDownFusion
from .neck.windows import WindowSelector
from .structures import Pyramid
from .tiling.preprocessing import Preprocessing

__all__ = [
    "DRFL",
    "MWAS",
    "PAQI",
    "Criterion",
    "DeFE",
    "Decoder",
    "Denoiser",
    "DenseSupervision",
    "DensityPass",
    "DomeDETR",
    "HungarianMatcher",
    "HybridEncoder",
    "Neck",
    "OverlapMatcher",
    "PlainNet",
    "Preprocessing",
    "Pyramid",
    "QuerySelector",
    "SlimHGNetV2",
    "TimmBackbone",
    "TopDownFusion",
    "WindowSelector",
]
