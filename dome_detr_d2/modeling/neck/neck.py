"""The neck: density, windows, sparse attention and fusion, in that order (figure 3)."""

from torch import Tensor, nn

from ...errors import UserError
from ..structures import Pyramid, Size
from .defe import DeFE
from .hybrid_encoder import HybridEncoder
from .mwas import MWAS
from .top_down import TopDownFusion
from .windows import WindowSelector


class Neck(nn.Module):
    """`mwas` may be None, and so may `defe` if nothing reads its windows."""

    def __init__(
        self, *, defe: DeFE | None, windows: WindowSelector, mwas: MWAS | None, fusion: HybridEncoder | TopDownFusion
    ) -> None:
        super().__init__()
        if defe is None and mwas is not None:
            raise UserError("MWAS needs DeFE's density map: with model.neck.defe=null, set model.neck.mwas=null too.")
        self.defe = defe
        self.windows = windows
        self.mwas = mwas
        self.fusion = fusion

    def forward(self, levels: list[Tensor], image_size: Size) -> Pyramid:
        p2, p3, p4, p5 = levels
        density = windows = None
        if self.defe is not None:
            density = self.defe(p2, image_size)
            windows = self.windows(density)
        if self.mwas is not None:
            p3 = self.mwas(p3, windows)
        return Pyramid(self.fusion([p2, p3, p4, p5]), image_size, density, windows)
