"""DINO's contrastive denoising (CDN): extra training queries, made by adding noise to the ground truth."""

import torch
from torch import Tensor, nn

from ...ops.boxes import box_cxcywh_to_xyxy, box_xyxy_to_cxcywh
from ...ops.indexing import take
from ..structures import DenoisingQueries, Queries, Targets


class Denoiser(nn.Module):
    """Makes groups of n positive and n negative queries, n being the most objects in an image of the batch.

    Args:
        budget: there are `budget // n` groups, and at least one.
        max_objects: the cap on n. Of an image with more objects, a random subset is used.
        label_noise: the share of labels that are redrawn.
    """

    def __init__(self, *, embed_dim: int, num_classes: int, budget: int, max_objects: int, label_noise: float) -> None:
        super().__init__()
        self.budget = budget
        self.max_objects = max_objects
        self.label_noise = label_noise
        self.bucket = 1  # The queries are padded to a multiple of this.
        self.class_embedding = nn.Embedding(num_classes, embed_dim)

    def forward(self, targets: Targets) -> DenoisingQueries:
        n = min(targets.valid.shape[1], self.max_objects)
        count = 2 * n * max(1, self.budget // n)
        index = torch.arange(count + -count % self.bucket, device=targets.valid.device)
        objects, negative = self._choose(targets.valid, n)[:, index % n], index // n % 2 == 1

        classes, boxes, valid = (take(x, objects) for x in (targets.classes, targets.boxes, targets.valid))
        valid = valid & (index < count)
        classes, boxes = self.add_noise(classes, boxes, negative)
        queries = Queries(self.class_embedding(classes), boxes, valid)
        return DenoisingQueries(queries, objects.masked_fill(negative | ~valid, -1), group_size=2 * n)

    def add_noise(self, classes: Tensor, boxes: Tensor, negative: Tensor) -> tuple[Tensor, Tensor]:
        """Moves each edge by up to half a side for positives, and by half to a whole side for negatives."""
        redraw = torch.rand_like(boxes[..., 0]) < self.label_noise
        classes = torch.where(redraw, torch.randint_like(classes, self.class_embedding.num_embeddings), classes)

        sign = torch.randint_like(boxes, 2) * 2 - 1
        distance = (torch.rand_like(boxes) + negative[:, None]) * boxes[..., 2:].repeat(1, 1, 2) / 2
        return classes, box_xyxy_to_cxcywh((box_cxcywh_to_xyxy(boxes) + sign * distance).clamp(0, 1)).abs()

    @staticmethod
    def _choose(valid: Tensor, n: int) -> Tensor:
        """The sorted indices (B, n) of a random subset of each image's objects, and of padding if it has fewer."""
        draws = torch.rand(valid.shape, device=valid.device) + valid
        return draws.topk(n).indices.sort().values


def prepend_denoising_queries(denoising: DenoisingQueries, queries: Queries) -> tuple[Queries, Tensor]:
    """All queries, and their attention mask: each sees the matching queries, and a denoising one its own group too."""
    noised = denoising.queries
    joined = Queries(
        content=torch.cat([noised.content, queries.content], dim=1),
        boxes=torch.cat([noised.boxes, queries.boxes], dim=1),
        valid=torch.cat([noised.valid, queries.valid], dim=1),
    )
    index = torch.arange(joined.valid.shape[1], device=joined.valid.device)
    group, is_matching = index // denoising.group_size, index >= noised.valid.shape[1]
    return joined, (is_matching | (group[:, None] == group)) & joined.valid[:, None]
