"""The Python interface: a checkpoint and images in, `Instances` out."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, overload

import cv2
import numpy as np
import torch
from detectron2.structures import Instances
from PIL import Image

from ..config.building import load_model
from ..config.loading import ConfigLike
from ..deploy.exported import ExportedNetwork, is_export
from ..deploy.folding import fold
from ..errors import UserError
from ..io.files import PathLike
from ..io.headers import check_size
from ..io.images import Pixels, to_rgb
from ..modeling import DomeDETR
from ..modeling.structures import Explanation
from ..modeling.tiling.detector import TiledDetector
from ..modeling.tiling.explanation import explain
from ..modeling.tiling.network import Network, TorchNetwork
from ..modeling.tiling.views import Source
from ..utils.allocator import keep_freed_memory
from ..utils.devices import choose_device
from ..utils.threads import map_ahead

logger = logging.getLogger(__name__)

ImageLike = PathLike | Image.Image | np.ndarray


class Predictor:
    """Detects objects with one of our checkpoints, one of the authors', or an export (a file that ends in .onnx).

    Args:
        score_threshold: detections that score less are left out.
        device: CUDA if there is one, unless given.
        tile: the side of the tiles in pixels, instead of the checkpoint's. 0 takes every image whole.
        exhaustive: looks everywhere, and not only where the model's density pass expects objects.
        scale: enlarges every image by this factor. By default the zoom follows its resolution, or its objects' sizes.
        bands, levels: how multi-band and deep images become RGB, instead of the checkpoint's: see `BandSelection`.
        precision: of the network's features: float32, tf32 (the same on a CPU), bfloat16 or float16.
        compile: runs the network through `torch.compile`. The first images then take minutes.
        runtime: for an export, "openvino" or "onnxruntime". By default OpenVINO, if it is installed.
        config: needed for weights that Detectron2's checkpointer saved, and for parts that are not registered.

    Attributes:
        class_names: what `pred_classes` index.
        category_ids: each class's id in the training data.
        on_doubt: is told, in words, of each image that is beyond the scales that work. By default it logs a warning.
    """

    def __init__(
        self,
        checkpoint: PathLike,
        *,
        score_threshold: float = 0.3,
        device: str | int | torch.device | None = None,
        tile: int | None = None,
        exhaustive: bool = False,
        scale: float | None = None,
        bands: Sequence[int] | None = None,
        levels: Sequence[float] | None = None,
        precision: str = "tf32",
        compile: bool = False,
        runtime: str | None = None,
        config: ConfigLike | None = None,
    ) -> None:
        if not 0 <= score_threshold <= 1:
            raise UserError(f"The score threshold must be between 0 and 1; got {score_threshold}.")
        loaded: DomeDETR | ExportedNetwork
        self.network: Network
        if is_export(checkpoint):
            if str(device) not in ("None", "auto", "cpu") or precision not in ("float32", "tf32") or compile:
                raise UserError(
                    "An export runs on the CPU as it is. Device, precision and compile are for checkpoints."
                )
            loaded = self.network = ExportedNetwork.read(checkpoint, runtime)
            loaded.check_tile(tile)
            self.device = torch.device("cpu")
        elif runtime is not None:
            raise UserError(f"A runtime is for an export, and {checkpoint} does not end in .onnx.")
        else:
            loaded, self.device = load_model(checkpoint, config), choose_device(device)
            if self.device.type == "cpu":
                keep_freed_memory()
            self.network = TorchNetwork(fold(loaded).to(self.device), precision, checkpoint)
            if compile:
                loaded.compile()
        changes: dict[str, Any] = {"tile": tile, "bands": bands, "levels": levels}
        preprocessing = replace(loaded.preprocessing, **{key: x for key, x in changes.items() if x is not None})
        self.detector = TiledDetector(self.network, preprocessing, exhaustive, scale)
        self.score_threshold = score_threshold
        self.on_doubt: Callable[[str], object] = logger.warning
        self.class_names = list(loaded.classes.names)
        self.category_ids = list(loaded.classes.ids)

    @overload
    def __call__(self, images: ImageLike) -> Instances: ...
    @overload
    def __call__(self, images: Sequence[ImageLike]) -> list[Instances]: ...
    def __call__(self, images: ImageLike | Sequence[ImageLike]) -> Instances | list[Instances]:
        """`pred_boxes` in the image's pixels, `scores` and `pred_classes`, best first and on the CPU.

        Args:
            images: a path, a PIL image, a BGR array (height, width, 3) in uint8, or a list of these for a list.
        """
        if isinstance(images, list | tuple):
            return list(self.stream(images))
        return next(self.stream_rgb([self.open(images)]))

    def stream(self, images: Iterable[ImageLike]) -> Iterator[Instances]:
        """Each image's detections in turn, with only a few images in memory. The next are read meanwhile."""
        # Only files wait for a thread: the caller may close an image, or fill an array anew, once it has been taken.
        taken = (image if isinstance(image, str | os.PathLike) else self.open(image) for image in images)
        return self.stream_rgb(map_ahead(lambda x: x if isinstance(x, Source) else self.open(x), taken, 2))

    def explain(self, image: ImageLike) -> Explanation:
        """The density map, the active windows and the queries behind an image's detections."""
        return self.explain_rgb(self.open(image))

    def explain_rgb(self, image: np.ndarray | Source) -> Explanation:
        """`explain` for an image as `read_image` or `open` gives it."""
        if not isinstance(self.network, TorchNetwork):
            raise UserError("An export gives only detections. To explain them, use its checkpoint.")
        source = image if isinstance(image, Source) else Source(image)
        check_size(source.pixels.shape[1], source.pixels.shape[0], source.name)
        return explain(self.network, self.detector.viewfinder, source)

    def stream_rgb(self, images: Iterable["Pixels | Source"]) -> Iterator[Instances]:
        """`stream` for images as `open_image` or `open` gives them."""
        for output in self.detector(images):
            if output["doubt"]:
                self.on_doubt(output["doubt"])
            instances = output["instances"]
            yield instances[: int(np.count_nonzero(instances.scores.numpy() >= self.score_threshold))]

    def open(self, image: object) -> Source:
        """An image's RGB pixels, with its ground resolution if its file states one and the model has one too."""
        if isinstance(image, str | os.PathLike):
            return Source.open(image, self.detector.preprocessing)
        return Source(self._as_rgb(image))

    def _as_rgb(self, image: object) -> np.ndarray:
        if isinstance(image, Image.Image):
            return to_rgb(image, self.detector.preprocessing)
        if not isinstance(image, np.ndarray):
            raise UserError(f"An image must be a path, a PIL image or a NumPy array, not {type(image).__name__}.")
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or image.size == 0:
            raise UserError(
                f"An image array must be BGR (height, width, 3) in uint8, not {image.shape} in {image.dtype}."
            )
        return self.detector.preprocessing.take_bands(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), "The image")
