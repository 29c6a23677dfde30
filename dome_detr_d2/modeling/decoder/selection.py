"""Query selection: the top-k tokens of the encoder's output become the decoder's queries."""

import torch
from torch import Tensor, nn

from ...errors import UserError
from ...ops.boxes import inverse_sigmoid
from ...ops.indexing import compact, take, take_across
from ..layers import MLP, Linear, class_head, in_float32, init_xavier, to_tokens
from ..structures import Proposals, Pyramid, Queries
from .anchors import Anchors, make_anchors
from .paqi import PAQI


class QuerySelector(nn.Module):
    """Selects `num_queries` core queries (K_N), and PAQI's flexible ones unless `paqi` is None.

    `anchor_size` and `border` are in pixels, so that they mean the same at any input size: see `make_anchors`.
    """

    def __init__(
        self,
        *,
        embed_dim: int,
        num_classes: int,
        num_queries: int,
        anchor_size: float,
        border: float,
        paqi: PAQI | None,
    ) -> None:
        super().__init__()
        if paqi is not None and paqi.max_queries < num_queries:
            raise UserError(f"model.queries.paqi.max_queries must be at least num_queries, {num_queries}.")
        self.num_queries = num_queries
        self.anchor_size = anchor_size
        self.border = border
        self.paqi = paqi
        self.bucket = 1  # The queries are padded to a multiple of this.
        self.embed = nn.Sequential(Linear(embed_dim, embed_dim), nn.LayerNorm(embed_dim))
        self.class_head = class_head(embed_dim, num_classes)
        self.box_head = MLP(embed_dim, embed_dim, embed_dim, 4, start_at_zero=True)
        init_xavier(self.embed)

    @property
    def budget(self) -> int:
        return self.num_queries if self.paqi is None else self.paqi.max_queries

    def forward(self, pyramid: Pyramid) -> Proposals:
        tokens, anchors, scores = self._candidates(pyramid)
        content = self.embed(tokens)
        logits = self.class_head(content).float()
        boxes = self.boxes(content, anchors)

        candidates, cutoff = boxes.detach(), logits[:, -1].detach().amax(-1).sigmoid()
        kept = valid = torch.ones_like(boxes[..., 0], dtype=torch.bool)
        if self.paqi is not None:
            assert pyramid.windows is not None
            kept = self.paqi(
                num_core=self.num_queries,
                anchors=anchors,
                boxes=candidates,
                logits=logits.detach(),
                windows=pyramid.windows,
                image_size=pyramid.image_size,
            )
            index, valid = compact(kept, self.bucket)
            content, logits, boxes = (take(x, index) for x in (content, logits, boxes))
        queries = Queries(content.detach(), boxes.detach(), valid)
        return Proposals(queries, logits, boxes, candidates, kept, cutoff, scores)

    def anchors(self, pyramid: Pyramid) -> Anchors:
        shapes = tuple((level.shape[2], level.shape[3]) for level in pyramid.levels)
        return make_anchors(shapes, pyramid.image_size, self.anchor_size, self.border, pyramid.levels[0].device)

    def boxes(self, content: Tensor, anchors: Tensor) -> Tensor:
        return (self.box_head(content).float() + inverse_sigmoid(anchors)).sigmoid()

    def _candidates(self, pyramid: Pyramid) -> tuple[Tensor, Tensor, Tensor]:
        """The tokens with the largest class logit, best first, their anchors, and that logit for every token."""
        levels, anchors = [to_tokens(level) for level in pyramid.levels], self.anchors(pyramid)

        # Rank all tokens without gradients. `forward` embeds the chosen ones again, with gradients.
        with torch.no_grad():
            # bfloat16 would tie most ranks.
            scores = torch.cat([in_float32(self.class_head, self.embed(x)).amax(-1) for x in levels], dim=1)
        # Autocast would otherwise reuse the weights that it has just cast without gradients.
        torch.clear_autocast_cache()
        index = scores.masked_fill(~anchors.eligible, -torch.inf).topk(min(self.budget, anchors.num_eligible)).indices
        return take_across(levels, index), anchors.boxes[index], scores
