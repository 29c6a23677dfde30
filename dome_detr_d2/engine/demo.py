"""`dome-detr demo`: built-in scenes through the ordinary training and prediction paths."""

import logging
from itertools import count
from pathlib import Path

from ..config import load_config
from ..config.overrides import Overrides
from ..config.resolving import requested_device
from ..data.scenes import DEMO_SEEDS, PACKED_SEEDS, make_scene, write_scenes
from ..errors import UserError
from ..inference import Predictor
from ..io.pictures import write_picture
from ..visualization import draw_explanation
from . import runs
from .run_folder import RunFolder

logger = logging.getLogger(__name__)


def run_demo(output: Path | None, overrides: Overrides) -> tuple[RunFolder, dict[str, float]]:
    output = output or _new_folder()
    folder = RunFolder(output)
    if folder.has_checkpoints():
        raise UserError(f"{output} holds an earlier run's checkpoints. Choose another --output.")
    cfg = load_config("demo", {"dataset.path": output / "scenes", "train.output_dir": output}, overrides)
    logger.info(f"Drawing {sum(map(len, DEMO_SEEDS.values()))} scenes into {output / 'scenes'}")
    write_scenes(output / "scenes", DEMO_SEEDS, packed=PACKED_SEEDS)
    scores = runs.train(cfg)

    predictor = Predictor(folder.final, device=requested_device(cfg))
    scenes = sorted(map(make_scene, DEMO_SEEDS["val"]), key=lambda scene: len(scene.boxes))
    for name, place in {"empty": 0, "sparse": 0.25, "busy": 0.65, "crowded": 1}.items():
        image = scenes[round(place * (len(scenes) - 1))].image
        bgr = image[..., ::-1]
        picture = draw_explanation(image, predictor(bgr), predictor.explain(bgr), predictor.class_names)
        write_picture(picture, output / "pictures" / f"{name}.png")
    return folder, scores


def _new_folder() -> Path:
    names = (Path("output") / ("demo" if i == 1 else f"demo-{i}") for i in count(1))
    return next(path for path in names if not path.exists())
