"""N's fusion: an FPN's top-down path, at a fifth of the hybrid encoder's cost. Not in the paper."""

from torch import Tensor, nn
from torch.nn import functional as F

from ..layers import Residual, conv_norm


class TopDownFusion(nn.Module):
    """Adds each level to the next finer one. P2 has three quarters of the tokens, and only `hidden` channels."""

    def __init__(self, *, embed_dim: int, hidden: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(Residual(embed_dim), Residual(embed_dim), Residual(hidden))
        self.lateral = conv_norm(embed_dim, hidden)
        self.entry = conv_norm(embed_dim, hidden)
        self.output = conv_norm(hidden, embed_dim)

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        """Maps from the finest to the coarsest, in and out."""
        p2, p3, p4, p5 = levels
        p4 = self.blocks[0](_add(p5, p4))
        p3 = self.blocks[1](_add(p4, p3))
        p2 = self.blocks[2](_add(self.lateral(p3), self.entry(p2)))
        return [self.output(p2), p3, p4, p5]


def _add(coarser: Tensor, level: Tensor) -> Tensor:
    doubled = F.interpolate(coarser, scale_factor=2).to(level.dtype)  # CUDA's autocast resizes in float32.
    if doubled.shape != level.shape:  # Strides round a size up or down; a negative padding crops.
        doubled = F.pad(doubled, (0, level.shape[3] - doubled.shape[3], 0, level.shape[2] - doubled.shape[2]))
    return level + doubled
