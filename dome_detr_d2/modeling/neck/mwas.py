"""MWAS, Masked Window Attention Sparsification, with its axis-permuted encoder (section 3.3, equations 9-13)."""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ...ops.indexing import compact, take
from ..layers import MLP, EncoderLayer, sine_position_embedding, to_map, to_tokens
from ..structures import Windows

_CHECKPOINT_ABOVE = 1_000_000  # A larger input uses gradient checkpointing.


class MWAS(nn.Module):
    """Adds attention within and across the active windows to P3, and leaves the rest of it as it is."""

    def __init__(self, *, embed_dim: int, heads: int, feedforward: int) -> None:
        super().__init__()
        self.position_embedding = MLP(2, 64, embed_dim)
        self.encoder = EncoderLayer(embed_dim, heads, feedforward, nn.ReLU)
        self.bucket = 1  # The windows are padded to a multiple of this.

    def forward(self, p3: Tensor, windows: Windows) -> Tensor:
        channels, height, width = p3.shape[1:]
        side, windows_across = windows.tokens, windows.active.shape[2]
        window, is_active = compact(windows.active.flatten(1), self.bucket)  # (B, W)

        place = torch.arange(side * side, device=p3.device)
        place_row, place_column = place // side, place % side
        rows = window[..., None] // windows_across * side + place_row  # (B, W, S)
        columns = window[..., None] % windows_across * side + place_column
        valid = is_active[..., None] & (rows < height) & (columns < width)
        index = ((rows * width + columns) * valid).flatten(1)

        tokens = to_tokens(p3)
        x = take(tokens, index).view(*valid.shape, channels)
        within = torch.stack([place_column, place_row], dim=-1) / max(side - 1, 1)
        position = sine_position_embedding(rows, columns, channels) + self.position_embedding(within)

        x = self._attend(x, position, valid)  # Among the tokens of a window: equations 9-10.
        # Across windows: equations 11-13.
        x = self._attend(*(part.transpose(1, 2).contiguous() for part in (x, position, valid)))

        update = (x.transpose(1, 2) * valid[..., None]).flatten(1, 2).to(tokens.dtype)
        return to_map(tokens.scatter_add(1, index[..., None].expand_as(update), update), like=p3)

    def _attend(self, x: Tensor, position: Tensor, valid: Tensor) -> Tensor:
        """Attention along the third axis of (B, groups, tokens, C)."""
        valid = valid.flatten(0, 1)[:, None]
        # A group that is all padding attends to itself: a softmax over nothing is NaN in some kernels.
        visible = valid | ~valid.any(-1, keepdim=True)
        inputs = (x.flatten(0, 1), position.flatten(0, 1), visible)
        if x.requires_grad and x.numel() > _CHECKPOINT_ABOVE:  # This saves a tenth of a step's memory.
            return checkpoint(self.encoder, *inputs, use_reentrant=False, preserve_rng_state=False).view_as(x)
        return self.encoder(*inputs).view_as(x)
