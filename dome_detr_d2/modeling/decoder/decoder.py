"""The deformable decoder, which refines the queries' boxes layer by layer."""

import torch
from torch import Tensor, nn

from ...ops.boxes import inverse_sigmoid
from ..layers import MLP, class_head, in_float32, init_xavier
from ..structures import Predictions, Pyramid, Queries
from .fdr import BINS, EdgeBins, LocationQualityEstimator
from .layers import DecoderLayer, Memory


class Decoder(nn.Module):
    """D-FINE's decoder: the first layer predicts a base box for each query, and every layer refines it by FDR."""

    def __init__(self, *, embed_dim: int, heads: int, feedforward: int, num_layers: int, num_classes: int) -> None:
        super().__init__()
        self.heads = heads
        depth = range(num_layers)
        self.position = MLP(4, 2 * embed_dim, embed_dim)
        self.layers = nn.ModuleList(DecoderLayer(embed_dim, heads, feedforward) for _ in depth)
        self.pre_box_head = MLP(embed_dim, embed_dim, embed_dim, 4, start_at_zero=True)
        self.edge_heads = nn.ModuleList(
            MLP(embed_dim, embed_dim, embed_dim, 4 * BINS, start_at_zero=True) for _ in depth
        )
        self.class_heads = nn.ModuleList(class_head(embed_dim, num_classes) for _ in depth)
        self.quality_heads = nn.ModuleList(LocationQualityEstimator() for _ in depth)
        self.bins = EdgeBins()
        init_xavier(self.position)

    def forward(self, pyramid: Pyramid, queries: Queries, visible: Tensor) -> Predictions:
        """`visible` is the self-attention mask. It broadcasts to (B, Q, Q), and is true where a query may attend."""
        memory = Memory.from_pyramid(pyramid, self.heads)
        x, boxes = queries.content, queries.boxes
        previous, edges = x.new_zeros(()), boxes.new_zeros(())
        outputs = []
        for i, layer in enumerate(self.layers):
            reference = boxes.detach()
            x = layer(x, in_float32(self.position, reference).clamp(-10, 10), reference, memory, visible)
            if i == 0:
                pre_boxes = (self.pre_box_head(x).float() + inverse_sigmoid(reference)).sigmoid()
                pre_logits = self.class_heads[0](x).float()

            edges = edges + self.edge_heads[i](x + previous).float().unflatten(-1, (4, BINS))
            probabilities = edges.softmax(-1)
            boxes = self.bins.decode(probabilities, pre_boxes.detach())
            previous = x.detach()
            if self.training or i == len(self.layers) - 1:
                logits = self.class_heads[i](x).float() + self.quality_heads[i](probabilities)
                outputs.append((logits, boxes, edges))

        logits, boxes, edges = (torch.stack(by_layer) for by_layer in zip(*outputs, strict=True))
        return Predictions(logits, boxes, edges, pre_logits, pre_boxes, queries.valid)
