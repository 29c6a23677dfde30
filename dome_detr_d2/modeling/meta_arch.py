"""Dome-DETR as a Detectron2 meta-architecture (figure 3)."""

from typing import Any

import torch
from detectron2.modeling import Backbone, detector_postprocess
from detectron2.structures import ImageList
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ..errors import UserError
from ..migrations import migrate_weights
from ..structures.classes import Classes
from .decoder.decoder import Decoder
from .decoder.denoising import Denoiser, prepend_denoising_queries
from .decoder.selection import QuerySelector
from .density_pass import DensityPass
from .density_targets import DENSITY_TARGETS
from .layers import conv_norm
from .losses.criterion import Criterion
from .neck.mwas import MWAS
from .neck.neck import Neck
from .postprocessing import top_detections
from .structures import DenoisingQueries, Outputs, RawOutputs, Size, Targets
from .tiling.detector import TiledDetector
from .tiling.network import TorchNetwork
from .tiling.preprocessing import WHOLE_IMAGES, Preprocessing
from .tiling.regions import cut_pyramid
from .tiling.views import Source


class DomeDETR(nn.Module):
    """Backbone, neck, query selection, decoder. `denoiser` and `criterion` serve in training only.

    Args:
        duplicate_iou: if not None, a detection that overlaps a better one of its class this much is dropped. The
            paper's long schedules teach the decoder to give one box an object; short ones do not.
        density_pass: in evaluation mode, once it is calibrated, it spares the detector the places without objects.
        preprocessing: how images are tiled and resized in evaluation mode. By default each is taken whole.

    Attributes:
        classes: their names and ids, if the model comes from a checkpoint.
        exhaustive: set it to look everywhere, whatever the density pass says.
        scale: set it to enlarge every image by this factor, whatever its resolution and its objects' sizes.
    """

    input_format = "RGB"
    exhaustive = False
    scale: float | None = None
    classes: Classes

    def __init__(
        self,
        *,
        embed_dim: int,
        num_classes: int,
        backbone: Backbone,
        neck: Neck,
        queries: QuerySelector,
        decoder: Decoder,
        duplicate_iou: float | None = None,
        density_pass: DensityPass | None = None,
        denoiser: Denoiser | None = None,
        criterion: Criterion | None = None,
        preprocessing: Preprocessing = WHOLE_IMAGES,
    ) -> None:
        super().__init__()
        if getattr(neck, "defe", ...) is None and queries.paqi is not None:
            raise UserError(
                "PAQI needs DeFE's density map: with model.neck.defe=null, set model.queries.paqi=null too."
            )
        self.num_classes = num_classes
        self.backbone = backbone
        self.projections = nn.ModuleList(
            conv_norm(spec.channels, embed_dim) for spec in backbone.output_shape().values()
        )
        self.neck = neck
        self.queries = queries
        self.decoder = decoder
        self.duplicate_iou = duplicate_iou
        self.density_pass = density_pass
        self.denoiser = denoiser
        self.criterion = criterion
        self.preprocessing = preprocessing

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, batched_inputs: list[dict[str, Any]]) -> dict[str, Tensor] | list[dict[str, Any]]:
        """The losses in training mode, and the detections otherwise.

        Args:
            batched_inputs: one dict an image, with
                image: (3, height, width) RGB from 0 to 255, of any size. Or, in evaluation mode, a raster that is
                    read tile by tile.
                instances: in training, `Instances` with `gt_boxes` and `gt_classes`.
                density: optionally, the target density map (height, width), which a loader's workers make sooner.
                height, width: optionally, the size that the detections are scaled to.
                scan: optionally in training, the density pass's own `image` and `instances`, with `gt_sizes`.
                resolution: optionally in evaluation mode, the metres of ground (across, down) that a pixel covers.

        Returns:
            In evaluation mode one dict an image, with `instances` on the CPU (`pred_boxes`, `scores`, `pred_classes`;
            best first), `num_queries` and `num_windows`, summed over its tiles, `looked_at`, the corners (N, 4) of
            the parts that were not skipped, as shares of the image, the `scale` at which most objects were shown, and
            a `doubt` in words if the image is beyond the scales that work, or else None.
        """
        if self.training:
            return {name: by_output.sum() for name, by_output in self.losses(batched_inputs).items()}
        detector = TiledDetector(TorchNetwork(self), self.preprocessing, self.exhaustive, self.scale)
        outputs = list(detector(map(_source, batched_inputs)))
        for item, output in zip(batched_inputs, outputs, strict=True):
            height, width = (found := output["instances"]).image_size
            output["instances"] = detector_postprocess(found, item.get("height", height), item.get("width", width))
        return outputs

    def network(
        self, images: Tensor, denoising: DenoisingQueries | None = None, tiles: tuple[Tensor, Size] | None = None
    ) -> Outputs:
        """Every stage's output for RGB images (B, 3, height, width) from 0 to 255.

        Args:
            tiles: the arguments of `cut_pyramid`, for outputs by tile instead of by image.
        """
        images = images.contiguous(memory_format=torch.channels_last) / 255
        features = self.backbone(images).values()
        levels = [project(feature) for project, feature in zip(self.projections, features, strict=True)]
        pyramid = self.neck(levels, (images.shape[2], images.shape[3]))
        if tiles is not None:
            pyramid = cut_pyramid(pyramid, *tiles)
        proposals = self.queries(pyramid)
        if denoising is None:
            queries, visible = proposals.queries, proposals.queries.valid[:, None]
        else:
            queries, visible = prepend_denoising_queries(denoising, proposals.queries)
        return Outputs(pyramid, proposals, self.decoder(pyramid, queries, visible))

    def losses(self, batched_inputs: list[dict[str, Any]]) -> dict[str, Tensor]:
        """Each loss for each output, as `Criterion` gives them."""
        assert self.criterion is not None, "This model was built without a criterion."
        images, density = self._stack([item["image"] for item in batched_inputs]), None
        if (defe := getattr(self.neck, "defe", None)) is not None:
            density = self._stack([_density(item, defe.absolute) for item in batched_inputs])
        instances = [item["instances"] for item in batched_inputs]
        targets = Targets.from_instances(instances, (images.shape[2], images.shape[3]), images.device)
        denoising = None if self.denoiser is None else self.denoiser(targets)
        outputs = self.network(images, denoising)
        losses = self.criterion.dense_losses(self.queries, outputs, targets)
        if self.density_pass is not None:
            losses["loss_density_pass"] = self.density_pass.loss(*self._scans(batched_inputs) or (images, targets))[
                None
            ]
        with torch.autocast(images.device.type, enabled=False):
            return self.criterion(outputs, targets, denoising, density) | losses

    @torch.no_grad()
    def detect(self, images: Tensor, tiles: tuple[Tensor, Size] | None = None) -> RawOutputs:
        """The detections for RGB images (B, 3, height, width) from 0 to 255, in evaluation mode."""
        return top_detections(self.network(images, tiles=tiles), self.duplicate_iou)

    def pad_counts(self, *, windows: int = 16, queries: int = 128) -> None:
        """Pads the windows and the queries to multiples of these, so that a GPU meets few shapes. Results stay."""
        for module in self.modules():
            if isinstance(module, MWAS | QuerySelector | Denoiser):
                module.bucket = windows if isinstance(module, MWAS) else queries

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """`torch.compile` for each stage between the steps that wait for the host, so that no graph has a break."""
        self.pad_counts()
        stages = [x.encoder if isinstance(x, MWAS) else x for x in self.neck.children()]
        for stage in (self.backbone, *stages, self.decoder):
            stage.compile(*args, **kwargs)

    def _scans(self, batched_inputs: list[dict[str, Any]]) -> tuple[Tensor, Targets, Tensor] | None:
        if not (scans := [item["scan"] for item in batched_inputs if "scan" in item]):
            return None
        images, instances = self._stack([scan["image"] for scan in scans]), [scan["instances"] for scan in scans]
        targets = Targets.from_instances(instances, (images.shape[2], images.shape[3]), images.device)
        sizes = pad_sequence([*(objects.gt_sizes for objects in instances), torch.zeros(1)], batch_first=True)[:-1]
        return images, targets, sizes.to(images.device, non_blocking=True)

    def _stack(self, tensors: list[Tensor]) -> Tensor:
        device = self.device
        return ImageList.from_tensors([tensor.to(device, non_blocking=True) for tensor in tensors]).tensor

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Here, so that Detectron2's checkpointer loads earlier releases' weights whole too."""
        own = {key.removeprefix(prefix): state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
        state_dict |= {prefix + key: tensor for key, tensor in migrate_weights(own, self.state_dict()).items()}
        super()._load_from_state_dict(state_dict, prefix, *args)


def _source(item: dict[str, Any]) -> Source:
    if isinstance(image := item["image"], Tensor):
        image = image.round().clamp(0, 255) if image.is_floating_point() else image
        image = image.permute(1, 2, 0).to(torch.uint8).numpy(force=True)
    return Source(image, item.get("file_name", Source.name), item.get("resolution"))


def _density(item: dict[str, Any], absolute: bool) -> Tensor:
    if "density" in item:
        return item["density"]
    return DENSITY_TARGETS[absolute](item["instances"].gt_boxes.tensor.cpu(), tuple(item["image"].shape[1:]))
