import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.config import instantiate
from detectron2.structures import Boxes, Instances
from PIL import Image

from dome_detr_d2.config import Splits, load_config, resolve
from dome_detr_d2.data.scenes import make_scene
from dome_detr_d2.modeling.density_targets import density_target
from dome_detr_d2.structures.classes import Classes
from dome_detr_d2.utils.devices import count_gpus

ROOT = Path(__file__).parent.parent
PAPER_RECIPE = str(ROOT / "tests/paper_recipe.py")
SMALL_RUN = {
    "train.max_iter": 2,
    "dataset.crop_size": 96,
    "dataloader.train.total_batch_size": 2,
    "train.pictures": False,
}


def chosen_device():
    """That of --device: conftest.py hides the GPUs from a run on the CPU."""
    return "cuda" if count_gpus() else "cpu"


def on_ranks(count):
    """The flag for that many processes. Skips the test if each needs a GPU and there are too few."""
    if 0 < count_gpus() < count:
        pytest.skip(f"It needs {count} GPUs, and PyTorch sees {count_gpus()}.")
    return f"--num-gpus={count}"


def train_arguments(dataset, output, *overrides, config="custom/dome_n", flags=()):
    """The command line of a run of two small steps."""
    small = [f"{key}={value}" for key, value in SMALL_RUN.items()]
    paths = [f"dataset.path={dataset}", f"train.output_dir={output}"]
    return ["train", "--config-file", config, *flags, *paths, *small, f"train.device={chosen_device()}", *overrides]


def make_model(*overrides, config="custom/dome_n"):
    """N with three classes. Its zeroed heads get noise, so that every part affects the output."""
    model = instantiate(load_config(config, ["model.num_classes=3", *overrides]).model)
    for parameter in model.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.02)
    return model.to(chosen_device())


def training_input(corners, size=(96, 96)):
    corners = torch.as_tensor(corners, dtype=torch.float32).reshape(-1, 4)
    return {
        "image": torch.randint(256, (3, *size), dtype=torch.uint8),
        "instances": Instances(size, gt_boxes=Boxes(corners), gt_classes=torch.arange(len(corners)) % 3),
        "density": density_target(corners, size),
    }


def random_corners(count, side=96):
    low = torch.rand(count, 2) * (side - 12)
    return torch.cat([low, low + 2 + 10 * torch.rand(count, 2)], dim=1)


def load(path):
    return torch.load(path, "cpu", weights_only=True)


def read_json(path):
    return json.loads(path.read_text())


def logged(output, key):
    """The values of `key` in a run's metrics.json, by iteration."""
    lines = map(json.loads, (output / "metrics.json").read_text().splitlines())
    return {line["iteration"]: line[key] for line in lines if key in line}


def write_geotiff(path, pixels, crs="EPSG:32633", transform=(0.3, 0, 5e5, 0, -0.3, 5e6), **options):
    rasterio = pytest.importorskip("rasterio")
    height, width, count = pixels.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    place = {"crs": crs, "transform": rasterio.Affine(*transform)} if crs else {}
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **place, **options) as file:
        file.write(pixels.transpose(2, 0, 1))


def damage(path):
    """Its header and its ending stay sound."""
    data = path.read_bytes()
    path.write_bytes(data[:200] + bytes(len(data) - 220) + data[-20:])


def write_coco(path, image_folder, names=("a.png",), categories=None, **changes):
    """An annotation file with one box of each category on each 40 x 30 image, and the images."""
    categories = categories or {1: "car"}
    image_folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        Image.fromarray(np.zeros((30, 40, 3), np.uint8)).save(image_folder / name)
    contents = {
        "images": [{"id": i, "file_name": name, "width": 40, "height": 30} for i, name in enumerate(names)],
        "annotations": [
            {"id": 0, "image_id": i, "category_id": category, "bbox": [2, 3, 10, 8]}
            for i in range(len(names))
            for category in categories
        ],
        "categories": [{"id": category, "name": name} for category, name in categories.items()],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(contents | changes))


def train_command(*arguments, **options):
    return [sys.executable, ROOT / "train_net.py", *train_arguments(*arguments, **options)[1:]]


def write_visdrone(root, split, images):
    """Built-in scenes in VisDrone's layout. Returns the split's folder."""
    folder = root / f"visdrone/VisDrone2019-DET-{split}"
    for part in ("images", "annotations"):
        (folder / part).mkdir(parents=True)
    for i in range(images):
        scene = make_scene(i, 120, 200)
        Image.fromarray(scene.image).save(folder / f"images/{i:07}_d.jpg")
        rows = [
            f"{x0},{y0},{x1 - x0},{y1 - y0},1,{k + 1},0,0"
            for (x0, y0, x1, y1), k in zip(scene.boxes.astype(int), scene.classes, strict=True)
        ]
        (folder / f"annotations/{i:07}_d.txt").write_text(
            "\n".join(["0,0,30,30,0,0,0,0", "50,50,60,60,1,4,0,0", *rows])
        )
    return folder


def write_aitod(root, split, first_id, images=1):
    """Only the first image has objects."""
    names = ["airplane", "bridge", "storage-tank", "ship", "swimming-pool", "vehicle", "person", "wind-mill"]
    folder = root / "aitod"
    write_coco(
        folder / f"annotations/aitodv2_{split}.json",
        folder / "images" / split,
        names=[f"{i}.png" for i in range(images)],
        categories=dict(enumerate(names, first_id)),
        annotations=[{"image_id": 0, "category_id": first_id + k, "bbox": [2, 3, 10, 8]} for k in range(len(names))],
    )


def resolved(records, overrides=(), checkpoint=None, resume=False, scored=None):
    """N's config for training on those records."""
    classes = checkpoint.classes if checkpoint else Classes(("car",), (1,))
    return resolve(load_config("custom/dome_n", overrides), Splits(classes, records, scored), checkpoint, resume=resume)
