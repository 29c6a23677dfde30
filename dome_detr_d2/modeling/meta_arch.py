"""Dome-DETR as a Detectron2 meta-architecture (figure 3)."""

from collections import defaultdict
from typing import Any

import torch
from detectron2.modeling import Backbone, detector_postprocess
from detectron2.structures import ImageList
from torch import Tensor, nn

from ..errors import UserError
from .decoder.decoder import Decoder
from .decoder.denoising import Denoiser, prepend_copies
from .decoder.selection import QuerySelector
from .layers import conv_norm
from .losses.criterion import Criterion
from .neck.neck import Neck
from .postprocessing import to_instances, top_detections
from .structures import Copies, Found, Outputs, Targets


class DomeDETR(nn.Module):
    """Backbone, neck, query selection, decoder. `denoiser` and `criterion` serve in training only.

    Args:
        duplicate_iou: if not None, a detection that overlaps a better one of its class this much is dropped. The
            paper's long schedules teach the decoder to give one box an object; short ones do not.
    """

    def __init__(
        self,
        *,
        width: int,
        num_classes: int,
        backbone: Backbone,
        neck: Neck,
        queries: QuerySelector,
        decoder: Decoder,
        duplicate_iou: float | None = None,
        denoiser: Denoiser | None = None,
        criterion: Criterion | None = None,
    ) -> None:
        super().__init__()
        if neck.defe is None and queries.paqi is not None:
            raise UserError(
                "PAQI needs DeFE's density map: with model.neck.defe=null, set model.queries.paqi=null too."
            )
        self.num_classes = num_classes
        self.backbone = backbone
        self.projections = nn.ModuleList(conv_norm(spec.channels, width) for spec in backbone.output_shape().values())
        self.neck = neck
        self.queries = queries
        self.decoder = decoder
        self.duplicate_iou = duplicate_iou
        self.denoiser = denoiser
        self.criterion = criterion

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, batched_inputs: list[dict[str, Any]]) -> dict[str, Tensor] | list[dict[str, Any]]:
        """The losses in training mode, and the detections otherwise.

        Args:
            batched_inputs: one dict an image, with
                image: (3, height, width) RGB from 0 to 255, of any size.
                instances: in training, `Instances` with `gt_boxes` and `gt_classes`.
                density: in training, the target density map (height, width).
                height, width: optionally, the size that the detections are scaled to.

        Returns:
            In evaluation mode one dict an image, with `instances` (`pred_boxes`, `scores`, `pred_classes`; best
            first), `num_queries` and `num_windows`.
        """
        if self.training:
            return {name: by_output.sum() for name, by_output in self.losses(batched_inputs).items()}

        # Padding would reach an image's features through the convolutions, so each size runs by itself.
        by_size = defaultdict(list)
        for i, item in enumerate(batched_inputs):
            by_size[item["image"].shape].append(i)
        results: dict[int, dict[str, Any]] = {}
        for indices in by_size.values():
            results.update(zip(indices, self._results([batched_inputs[i] for i in indices]), strict=True))
        return [results[i] for i in range(len(batched_inputs))]

    def network(self, images: Tensor, copies: Copies | None = None) -> Outputs:
        """Every stage's output for RGB images (B, 3, height, width) from 0 to 255."""
        images = images.contiguous(memory_format=torch.channels_last) / 255
        features = self.backbone(images).values()
        levels = [project(feature) for project, feature in zip(self.projections, features, strict=True)]
        pyramid = self.neck(levels, (images.shape[2], images.shape[3]))
        proposals = self.queries(pyramid)
        if copies is None:
            queries, visible = proposals.queries, proposals.queries.valid[:, None]
        else:
            queries, visible = prepend_copies(copies, proposals.queries)
        return Outputs(pyramid, proposals, self.decoder(pyramid, queries, visible))

    def losses(self, batched_inputs: list[dict[str, Any]]) -> dict[str, Tensor]:
        """Each loss for each output, as `Criterion` gives them."""
        assert self.criterion is not None, "This model was built without a criterion."
        images = self._stack(batched_inputs, "image")
        density = None if self.neck.defe is None else self._stack(batched_inputs, "density")
        instances = [item["instances"] for item in batched_inputs]
        targets = Targets.from_instances(instances, (images.shape[2], images.shape[3]), images.device)
        copies = None if self.denoiser is None else self.denoiser(targets)
        outputs = self.network(images, copies)
        dense = self.criterion.dense_losses(self.queries, outputs.pyramid, targets)
        with torch.autocast(images.device.type, enabled=False):
            return self.criterion(outputs, targets, copies, density) | dense

    @torch.no_grad()
    def detect(self, images: Tensor) -> Found:
        """The detections for RGB images (B, 3, height, width) from 0 to 255, in evaluation mode."""
        return top_detections(self.network(images), self.duplicate_iou)

    def pad_counts(self, *, windows: int = 16, queries: int = 128) -> None:
        """Pads the windows and the queries to multiples of these, so that a GPU meets few shapes. Results stay."""
        self.queries.bucket = queries
        if self.denoiser is not None:
            self.denoiser.bucket = queries
        if self.neck.mwas is not None:
            self.neck.mwas.bucket = windows

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """`torch.compile` for each stage between the steps that wait for the host, so that no graph has a break."""
        self.pad_counts()
        mwas = self.neck.mwas and self.neck.mwas.encoder
        for stage in (self.backbone, self.neck.defe, mwas, self.neck.fusion, self.decoder):
            if stage is not None:
                stage.compile(*args, **kwargs)

    def _results(self, batched_inputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        images = self._stack(batched_inputs, "image")
        size, found = (images.shape[2], images.shape[3]), self.detect(images)
        counts = torch.stack([found.num_queries, found.num_windows], dim=1).tolist()
        return [
            {
                "instances": detector_postprocess(own, item.get("height", size[0]), item.get("width", size[1])),
                "num_queries": queries,
                "num_windows": windows,
            }
            for item, own, (queries, windows) in zip(batched_inputs, to_instances(found, size), counts, strict=True)
        ]

    def _stack(self, batched_inputs: list[dict[str, Any]], key: str) -> Tensor:
        device = self.device
        return ImageList.from_tensors([item[key].to(device, non_blocking=True) for item in batched_inputs]).tensor
