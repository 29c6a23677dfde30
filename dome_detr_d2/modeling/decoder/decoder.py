"""The deformable decoder, which refines the queries' boxes layer by layer."""

import torch
from torch import Tensor, nn

from ...ops.boxes import to_logits
from ..layers import MLP, class_head, in_float32, init_xavier
from ..structures import Predictions, Pyramid, Queries
from .fdr import BINS, EdgeBins, QualityScore
from .layers import DecoderLayer, Memory


class Decoder(nn.Module):
    """The first layer proposes a base box for each query, and every layer refines its edges' distributions."""

    def __init__(self, *, width: int, heads: int, feedforward: int, num_layers: int, num_classes: int) -> None:
        super().__init__()
        self.heads = heads
        depth = range(num_layers)
        self.position = MLP(4, 2 * width, width)
        self.layers = nn.ModuleList(DecoderLayer(width, heads, feedforward) for _ in depth)
        self.pre_box_head = MLP(width, width, width, 4, start_at_zero=True)
        self.edge_heads = nn.ModuleList(MLP(width, width, width, 4 * BINS, start_at_zero=True) for _ in depth)
        self.class_heads = nn.ModuleList(class_head(width, num_classes) for _ in depth)
        self.quality_heads = nn.ModuleList(QualityScore() for _ in depth)
        self.bins = EdgeBins()
        init_xavier(self.position)

    def forward(self, pyramid: Pyramid, queries: Queries, visible: Tensor) -> Predictions:
        """`visible` broadcasts to (B, Q, Q), and says which queries each query attends to."""
        memory = Memory.from_pyramid(pyramid, self.heads)
        x, boxes = queries.content, queries.boxes
        previous, edges = x.new_zeros(()), boxes.new_zeros(())
        outputs = []
        for i, layer in enumerate(self.layers):
            reference = boxes.detach()
            x = layer(x, in_float32(self.position, reference).clamp(-10, 10), reference, memory, visible)
            if i == 0:
                pre_boxes = (self.pre_box_head(x).float() + to_logits(reference)).sigmoid()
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
