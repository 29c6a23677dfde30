"""What the commands and Python users call. docs/api.md is the reference."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog
from detectron2.utils.serialize import PicklableWrapper
from omegaconf import DictConfig

from .config.loading import ConfigLike, load_run_config
from .config.overrides import Overrides
from .config.resolving import requested_device
from .data.benchmarks import is_benchmark
from .data.datasets.folder import read_folder
from .data.datasets.review import review
from .errors import UserError
from .inference import Predictor
from .inference.job import Prediction, predict_files
from .io.files import PathLike


@dataclass(frozen=True)
class Run:
    """
    Attributes:
        checkpoint, metrics: those of the last step. The metrics are in percent, and empty without an evaluation.
        best_checkpoint: that of the evaluation with the highest AP, if there is one.
    """

    folder: Path
    checkpoint: Path
    metrics: dict[str, float]
    best_checkpoint: Path | None


def train(
    config: ConfigLike = "custom/dome_n",
    data: PathLike | None = None,
    output: PathLike | None = None,
    overrides: Overrides = None,
    *,
    images: PathLike | None = None,
    resume: bool = False,
    **cluster: Any,
) -> Run:
    """Trains a config, as `dome-detr train` does.

    Args:
        config: a packaged name, a file or a loaded config, which is left as it is.
        data: a labelled folder, a YOLO YAML file, a COCO file, or the name of a dataset in `DatasetCatalog`.
        images: the images' folder, if they lie elsewhere.
        overrides: such as {"train.max_iter": 500}, or ["train.max_iter=500"].
        cluster: `num_gpus`, `num_machines`, `machine_rank` and `dist_url`, as Detectron2's `launch` has them.
    """
    from .engine import runs
    from .engine.run_folder import RunFolder

    load = partial(_load, config, [overrides], "train", data, images, output)
    folder = RunFolder(Path(load().train.output_dir).absolute())
    metrics = _launch(partial(runs.train, resume=resume), load, cluster)
    return Run(folder.path, folder.final, metrics, folder.best if folder.best.exists() else None)


def evaluate(
    checkpoint: PathLike | None = None,
    data: PathLike | None = None,
    output: PathLike | None = None,
    overrides: Overrides = None,
    *,
    images: PathLike | None = None,
    config: ConfigLike | None = None,
    **cluster: Any,
) -> dict[str, float]:
    """Scores a checkpoint on a dataset's validation split, as `--eval-only` does. The metrics are in percent.

    Args:
        checkpoint: by default that of `config`, or the last in its `train.output_dir`.
        output: gets the scores, the detections and pictures. With a `checkpoint`, nothing is kept by default.
        config: by default the checkpoint describes the model, and the protocol follows the dataset.
    """
    from .engine import runs

    keys = [key.partition("=")[0] for key in overrides or ()]
    if config is None and (key := next((key for key in keys if re.match(r"model\.(?!preprocessing)", key)), None)):
        raise UserError(f"The checkpoint describes the model. To set {key}, pass the run's config too.")
    with tempfile.TemporaryDirectory() as scratch:
        unkept = {"train.output_dir": scratch, "train.pictures": False} if checkpoint and not output else {}
        changes = [unkept, overrides, {"train.init_checkpoint": checkpoint} if checkpoint else {}]
        load = partial(_load, "custom/dome_n" if config is None else config, changes, "eval", data, images, output)
        return _launch(partial(runs.evaluate, model_from_checkpoint=config is None), load, cluster)


def predict(
    checkpoint: PathLike,
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    threshold: float = 0.3,
    explain: bool = False,
    **options: Any,
) -> Prediction:
    """Detects objects in images, rasters, videos and folders of them, as `dome-detr predict` does.

    Args:
        options: as `Predictor` takes them.
    """
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    options.setdefault("score_threshold", threshold)
    predictor = Predictor(checkpoint, **options)
    return predict_files(predictor, list(map(_path, paths)), _path(output), explain)


def export(
    checkpoint: PathLike,
    output: PathLike,
    *,
    size: int | Sequence[int] | None = None,
    static: bool = False,
    int8: PathLike | None = None,
    exhaustive: bool = False,
    config: ConfigLike | None = None,
) -> Path:
    """Writes one ONNX file and checks it against PyTorch, as `dome-detr export` does.

    Args:
        size: a tile's side, or its height and width. By default as it was trained.
        static: the file takes one tile, with fixed shapes, as for TensorRT. Otherwise it takes frames of any size.
        int8: a labelled dataset with which to quantise.
        exhaustive: the file looks everywhere, whatever the density pass says.
    """
    from .deploy.exporting import export_model

    sides = [size] if isinstance(size, int) else size
    export_model(checkpoint, config, _path(output), sides, static, Path(int8) if int8 else None, exhaustive)
    return _path(output)


def inspect(data: PathLike, output: PathLike | None = None, *, images: PathLike | None = None) -> dict[str, Any]:
    """A dataset's counts and problems, as `dome-detr inspect --json` writes them. `output` gets pictures."""
    report = review(dataset := read_folder(Path(data), Path(images) if images else None))
    if output is not None:
        from .visualization.dataset import write_dataset_pictures  # Matplotlib takes a while to import.

        write_dataset_pictures(dataset, _path(output))
    return report


def _path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises for a file called ~name)


def _load(
    config: ConfigLike,
    overrides: Sequence[Overrides],
    role: str,
    data: PathLike | None,
    images: PathLike | None,
    output: PathLike | None,
) -> DictConfig:
    """A run's config, in which `data` is the dataset to "train" or to "eval" on, whichever the config names."""
    key = f"dataset.{role}"
    is_name = isinstance(data, str) and (data in DatasetCatalog or is_benchmark(data)) and not Path(data).exists()
    settings = {key if is_name else "dataset.path": data, "dataset.images": images, "train.output_dir": output}
    cfg = load_run_config(config, *overrides, {name: value for name, value in settings.items() if value is not None})
    if data is not None and not is_name and not str(cfg.dataset[role]).startswith("custom_"):
        cfg.dataset[role] = "custom_train" if role == "train" else "custom_val"
    return cfg


def _launch(run: Callable[[Any], dict[str, float]], load: Callable[[], Any], cluster: dict[str, Any]) -> Any:
    """Each rank loads the config itself, since a config file may register datasets."""
    from .engine.launch import Cluster, launch

    device = requested_device(load())  # So a mistake in the config is reported once, and not by every rank.
    return launch(PicklableWrapper(lambda: run(load())), Cluster(device=device, **cluster))
