"""Seeded aerial scenes for the demo and the tests: fields, roads, bushes and sheds, with four kinds of tiny object."""

from collections.abc import Callable, Container
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..io.files import write_json
from .mapper import Sample

Random = np.random.Generator

DEMO_SEEDS = {"train": range(300), "val": range(10_000, 10_060)}
PACKED_SEEDS = DEMO_SEEDS["train"][::3]
_CLASS_SHARES = (0.3, 0.36, 0.17, 0.17)
_ZOOM = 4  # Objects are drawn this much larger and then shrunk, for soft edges.
_GROUNDS = np.array([(96, 118, 72), (138, 128, 92), (78, 98, 66), (124, 134, 88), (112, 100, 80)])
_PAINTS = np.array([(236, 236, 240), (196, 44, 40), (48, 84, 190), (28, 28, 34), (186, 192, 200)])
_JACKETS = np.array([(255, 132, 24), (250, 226, 48), (240, 60, 150)])


def _canvas(width: int | np.integer, height: int | np.integer) -> np.ndarray:
    return np.zeros((height * _ZOOM, width * _ZOOM, 4), np.uint8)


def _band(sprite: np.ndarray, start: float, end: float, colour: np.ndarray | tuple[int, int, int]) -> None:
    sprite[:, int(start * sprite.shape[1]) : int(end * sprite.shape[1])] = (*colour, 255)


def _disc(sprite: np.ndarray, share: float, colour: np.ndarray | tuple[int, int, int]) -> None:
    height, width = sprite.shape[:2]
    outline = (((width - 1) / 2, (height - 1) / 2), (share * width, share * height), 0)
    cv2.ellipse(sprite, outline, (*map(int, colour), 255), cv2.FILLED)


def _person(rng: Random) -> np.ndarray:
    sprite = _canvas(*rng.integers(3, 7, 2))
    _disc(sprite, 1.05, rng.choice(_JACKETS))
    _disc(sprite, 0.3, (60, 40, 30))
    return sprite


def _car(rng: Random) -> np.ndarray:
    sprite = _canvas(rng.integers(9, 15), rng.integers(5, 8))
    _band(sprite, 0, 1, rng.choice(_PAINTS))
    _band(sprite, 0.22, 0.36, (70, 90, 110))
    _band(sprite, 0.74, 0.84, (70, 90, 110))
    return sprite


def _truck(rng: Random) -> np.ndarray:
    sprite = _canvas(rng.integers(19, 31), rng.integers(7, 11))
    _band(sprite, 0, 0.2, rng.choice(_PAINTS))
    _band(sprite, 0.2, 0.25, (30, 30, 30))
    _band(sprite, 0.25, 1, rng.integers(190, 245) + rng.integers(-10, 10, 3))
    return sprite


def _tank(rng: Random) -> np.ndarray:
    sprite = _canvas(*[rng.integers(9, 27)] * 2)
    shade = np.full(3, rng.integers(190, 245))
    _disc(sprite, 1, shade - 40)
    _disc(sprite, 0.78, shade)
    _disc(sprite, 0.15, shade - 90)
    return sprite


_SPRITES: dict[str, Callable[[Random], np.ndarray]] = {"person": _person, "car": _car, "truck": _truck, "tank": _tank}
CLASS_NAMES = tuple(_SPRITES)


def _sprite(rng: Random, kind: int, turns: int | None = None) -> np.ndarray:
    """RGBA at the scene's resolution."""
    sprite = np.rot90(_SPRITES[CLASS_NAMES[kind]](rng), rng.integers(4) if turns is None else turns)
    return sprite.reshape(len(sprite) // _ZOOM, _ZOOM, -1, _ZOOM, 4).mean((1, 3))


def _ground(rng: Random, height: int, width: int) -> np.ndarray:
    """Everything that is not an object. The bushes, stones and sheds are of the objects' size."""
    amount = max(1, height * width // 320**2)
    fields = _GROUNDS[rng.integers(len(_GROUNDS), size=(height // 110 + 2, width // 110 + 2))].astype(np.uint8)
    ground = cv2.resize(fields, (width, height), interpolation=cv2.INTER_NEAREST)

    def point() -> np.ndarray:
        return rng.integers((width, height))

    for _ in range(rng.integers(3) * round(amount**0.5)):
        start, direction = point(), rng.normal(size=2)
        ends = [(start + sign * (width + height) * direction / np.hypot(*direction)).astype(int) for sign in (-1, 1)]
        cv2.line(ground, ends[0].tolist(), ends[1].tolist(), (104, 104, 108), int(rng.integers(9, 18)), cv2.LINE_AA)
    for _ in range(rng.integers(5) * amount):
        corners = cv2.boxPoints((point().tolist(), rng.uniform(14, 44, 2).tolist(), rng.uniform(0, 90)))
        cv2.fillConvexPoly(ground, corners.astype(np.int32), rng.normal((140, 92, 76), 10).tolist(), cv2.LINE_AA)
    for colour, largest in [((44, 72, 40), 8), ((156, 150, 138), 3)]:
        for _ in range(rng.integers(10, 45) * amount):
            radius = int(rng.integers(1, largest + 1))
            cv2.circle(ground, point().tolist(), radius, rng.normal(colour, 7).tolist(), cv2.FILLED, cv2.LINE_AA)

    texture = sum(
        cv2.resize(rng.normal(0, strength, (height // cell + 2, width // cell + 2)), (width, height))
        for cell, strength in [(48, 9), (10, 5), (3, 5)]
    )
    return ground + np.asarray(texture)[..., None]


def make_scene(seed: int, height: int = 320, width: int = 320, count: int | None = None, packs: int = 0) -> Sample:
    """Up to `count` objects, in groups. By default one scene in ten has none, and the others 1-110 for each 320² px.

    These objects are at least a pixel apart. Each of `packs` adds a few rows of objects that touch.
    """
    rng = np.random.default_rng(seed)
    image = _ground(rng, height, width)
    if count is None:
        count = 0 if rng.random() < 0.1 else int((1 + 110 * rng.random() ** 2) * height * width / 320**2) + 1
    group_centres = rng.uniform(0, (width, height), (count // 14 + 1, 2))
    taken = np.zeros((height, width), bool)
    boxes: list[list[int]] = []
    classes: list[int] = []

    def place(sprite: np.ndarray, kind: int, x: int, y: int, gap: int) -> bool:
        h, w = sprite.shape[:2]
        if not (0 < x < width - w and 0 < y < height - h) or taken[y - gap : y + h + gap, x - gap : x + w + gap].any():
            return False
        cover = sprite[..., 3:] / 255
        image[y + 1 : y + h + 1, x + 1 : x + w + 1] *= 1 - 0.35 * cover  # Its shadow.
        image[y : y + h, x : x + w] = image[y : y + h, x : x + w] * (1 - cover) + sprite[..., :3]
        taken[y : y + h, x : x + w] = True
        boxes.append([x, y, x + w, y + h])
        classes.append(kind)
        return True

    for _ in range(packs):
        kind, turns = rng.choice(len(CLASS_NAMES), p=_CLASS_SHARES), int(rng.integers(4))
        left, y = rng.integers((width, height)).tolist()
        for _ in range(rng.integers(3, 7)):
            row, x = [_sprite(rng, kind, turns) for _ in range(rng.integers(4, 7))], left
            for sprite in row:
                place(sprite, kind, x, y, gap=0)
                x += sprite.shape[1]
            y += max(map(len, row))
    for _ in range(count):
        sprite = _sprite(rng, kind := rng.choice(len(CLASS_NAMES), p=_CLASS_SHARES))
        for x, y in rng.normal(rng.choice(group_centres), 30, (5, 2)).astype(int).tolist():
            if place(sprite, kind, x, y, gap=1):
                break
    image = image * rng.uniform(0.8, 1.1) + rng.normal(0, 3, image.shape)
    return Sample(
        image.clip(0, 255).astype(np.uint8), np.array(boxes, float).reshape(-1, 4), np.array(classes, np.int64)
    )


def write_scenes(root: Path, seeds: dict[str, range], side: int = 320, packed: Container[int] = ()) -> None:
    """A COCO folder with one split for each entry of `seeds`. The scenes of the seeds in `packed` get packs."""
    for split, split_seeds in seeds.items():
        (root / split).mkdir(parents=True, exist_ok=True)
        images: list[dict] = []
        annotations: list[dict] = []
        for seed in split_seeds:
            scene = make_scene(seed, side, side, packs=2 * (seed in packed))
            Image.fromarray(scene.image).save(root / split / f"{seed:05}.png", compress_level=0)
            images.append({"id": seed, "file_name": f"{seed:05}.png", "width": side, "height": side})
            for (x0, y0, x1, y1), kind in zip(scene.boxes.tolist(), scene.classes.tolist(), strict=True):
                box = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0), "iscrowd": 0}
                annotations.append({"id": len(annotations) + 1, "image_id": seed, "category_id": kind + 1, **box})
        categories = [{"id": i, "name": name} for i, name in enumerate(CLASS_NAMES, start=1)]
        contents = {"images": images, "annotations": annotations, "categories": categories}
        write_json(contents, root / "annotations" / f"{split}.json")
