"""The mapper with the paper's augmentation on one core, beside torchvision's v2 transforms doing the same recipe.

Both read the file, and share our Mosaic, MixUp and density target.
"""

from argparse import Namespace
from functools import partial

import cv2
import numpy as np
import torch
from detectron2.config import instantiate
from detectron2.structures import BoxMode
from PIL import Image
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes

from dome_detr_d2.config import load_config
from dome_detr_d2.data.datasets.formats.visdrone import read_split
from dome_detr_d2.data.datasets.records import Record, box_array
from dome_detr_d2.data.mapper import Sample, TrainingMapper
from dome_detr_d2.data.mixing import MixingMapper
from dome_detr_d2.data.transforms.step import Step
from dome_detr_d2.utils.allocator import keep_freed_memory

from .harness import Job, race

_SAMPLES = 36
_CROWD = 2667  # The most objects in an image of AI-TOD.


class _Torchvision(TrainingMapper):
    transforms = v2.Compose(
        [
            v2.RandomPhotometricDistort(p=0.5),
            v2.RandomZoomOut(fill=0),
            v2.RandomApply([v2.RandomIoUCrop()], p=0.8),
            v2.SanitizeBoundingBoxes(),
            v2.RandomHorizontalFlip(),
            v2.Resize((800, 800)),
            v2.SanitizeBoundingBoxes(),
        ]
    )

    def augment(self, record: Record, step: Step) -> Sample:
        image, objects = Image.open(record["file_name"]), record["annotations"]
        corners = BoxMode.convert(box_array(objects), BoxMode.XYWH_ABS, BoxMode.XYXY_ABS)
        boxes = BoundingBoxes(corners, format="XYXY", canvas_size=image.size[::-1])
        labels = torch.tensor([item["category_id"] for item in objects])
        image, target = self.transforms(image, {"boxes": boxes, "labels": labels})
        return Sample(np.asarray(image), target["boxes"].numpy(), target["labels"].numpy())


class _TorchvisionMixing(MixingMapper, _Torchvision):
    pass


def _job(torchvision: bool) -> Job:
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    keep_freed_memory()
    mappers = {}
    for recipe, other in {"aitod": _Torchvision, "visdrone": _TorchvisionMixing}.items():
        cfg = load_config(f"{recipe}/dome_s").dataloader.train.mapper
        cfg._target_ = other if torchvision else cfg._target_
        mappers[recipe] = instantiate(cfg)

    def run(case: tuple[str, list[Record]]) -> float:
        recipe, records = case
        step = Step(progress=0, batch_draw=0.5, draw_record=lambda: records[np.random.randint(len(records))])
        items = (mappers[recipe](records[i % len(records)], step) for i in range(_SAMPLES))
        return np.mean([len(item["instances"]) for item in items])

    return run


def _crowded(record: Record, rng: np.random.Generator) -> Record:
    corners = rng.random((_CROWD, 2)) * (record["width"] - 40, record["height"] - 40)
    boxes = np.hstack([corners, rng.uniform(4, 40, (_CROWD, 2))]).tolist()
    return record | {"annotations": [{"bbox": box, "bbox_mode": BoxMode.XYWH_ABS, "category_id": 0} for box in boxes]}


def rows(args: Namespace) -> list[dict[str, object]]:
    records, rng = read_split(args.visdrone).records, np.random.default_rng(0)
    cases = {
        "one image": ("aitod", records),
        f"one image with {_CROWD} objects": ("aitod", [_crowded(record, rng) for record in records]),
        "with Mosaic and MixUp": ("visdrone", records),
    }
    results = race([partial(_job, False), partial(_job, True)], cases.values(), (args.repeats + 1) // 2, count=False)
    return [
        {
            "sample": name,
            "ours, ms": 1000 * own.seconds / _SAMPLES,
            "torchvision, ms": 1000 * other.seconds / _SAMPLES,
            "ratio": other.seconds / own.seconds,
        }
        for name, (own, other) in zip(cases, results, strict=True)
    ]
