"""Training and evaluation, on one rank."""

import logging
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path

import torch
from detectron2.config import instantiate
from detectron2.engine import HookBase, default_writers, hooks
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from omegaconf import DictConfig

from ..checkpoint import Checkpoint, describe, read_checkpoint
from ..config import resolve
from ..config.building import build_model, build_trained, differences
from ..config.loading import save_config
from ..config.resolving import requested_device
from ..data.benchmarks import register_benchmarks
from ..data.datasets.catalog import classes_of, get_records, register_folder, restoring_catalog
from ..data.datasets.folder import Dataset
from ..data.loaders import TrainLoader
from ..errors import UserError
from ..io.files import PathLike
from ..io.pictures import write_picture
from ..modeling import DomeDETR
from ..solver import ModelEMA
from ..structures.classes import Classes
from ..utils.allocator import keep_freed_memory
from ..utils.devices import choose_device, describe_device
from ..visualization.curves import draw_curves
from .building import build_trainer, for_training
from .evaluation import SplitEvaluation
from .hooks import Evaluation, Saver
from .logs import logging_to
from .overfitting import warn_of_overfitting
from .run_data import START_ANEW
from .run_folder import RunFolder
from .run_split import RunSplit

logger = logging.getLogger(__name__)

_one_at_a_time = threading.RLock()  # Detectron2's catalogs and event storage, and the random state, are the process's.


@contextmanager
def using_data(config: DictConfig) -> Iterator[Dataset | None]:
    """Registers the config's datasets for the length of a run. Gives the folder's, if it has a `dataset.path`."""
    with _one_at_a_time, restoring_catalog():
        register_benchmarks()
        path, names = config.dataset.get("path"), (config.dataset.train, config.dataset.eval)
        if path and not any(str(name).startswith("custom_") for name in names):
            raise UserError(f"dataset.path is {path}, but dataset.train is {names[0]}. Set that to custom_train.")
        yield register_folder(path, config.dataset.get("images", "")) if path else None


def evaluate(config: DictConfig, model_from_checkpoint: bool = False) -> dict[str, float]:
    """Scores `train.init_checkpoint`, or else the last checkpoint in `train.output_dir`."""
    if not (path := config.train.init_checkpoint or RunFolder(config.train.output_dir).last()):
        raise UserError("Say what to evaluate: add train.init_checkpoint=FILE to the command.")
    with _running(config, Path(config.train.output_dir) / "inference") as device, using_data(config) as dataset:
        cfg, checkpoint = prepare_evaluation(config, dataset, path, model_from_checkpoint)
        model = checkpoint.build_model() if model_from_checkpoint else build_trained(cfg, checkpoint)
        model.preprocessing = instantiate(cfg.model.get("preprocessing")) or model.preprocessing
        logger.info(f"Images are prepared with {model.preprocessing}")
        if cfg.train.compile:
            model.compile()
        return SplitEvaluation(cfg, model.to(device), checkpoint.classes)(is_last=True)


def prepare_evaluation(
    config: DictConfig, dataset: Dataset | None, path: PathLike, model_from_checkpoint: bool = False
) -> tuple[DictConfig, Checkpoint]:
    """Reads the checkpoint, registers the split to score it on, and resolves the config."""
    classes = dataset.classes if dataset else config.dataset.eval and classes_of(config.dataset.eval)
    checkpoint = read_checkpoint(path, classes, None if model_from_checkpoint else config.model)
    if RunSplit(config, dataset, checkpoint, "evaluate").eval_name is None:
        raise UserError("The dataset has no validation split. To use all of its images, set dataset.eval=custom_all.")
    return resolve(config, checkpoint=checkpoint), checkpoint


def train(config: DictConfig, resume: bool = False) -> dict[str, float]:
    """Trains, and returns the last evaluation's metrics."""
    folder = RunFolder(config.train.output_dir)
    if not resume and folder.has_checkpoints():
        raise UserError(
            f"{folder.path} holds an earlier run's checkpoints. Add --resume to continue it, or choose another "
            "train.output_dir."
        )
    with (
        _running(config, folder.path) as device,
        folder.locked() if comm.is_main_process() else nullcontext(),
        using_data(config) as dataset,
    ):
        return _train(config, dataset, folder.last() if resume else None, folder, device)


def _train(
    config: DictConfig, dataset: Dataset | None, last: Path | None, folder: RunFolder, device: torch.device
) -> dict[str, float]:
    classes, path = classes_of(config.dataset.train), last or config.train.init_checkpoint
    start = read_checkpoint(path, classes, config.model) if path else None
    state = _training_state(start, classes) if start and last else None
    split = RunSplit(config, dataset, start, "resume" if state else "train")
    record = split.record()
    cfg = resolve(config, split.splits(classes), start, resume=state is not None)

    seed_all_rng(cfg.train.seed)
    loader, first_iter = instantiate(cfg.dataloader.train), state["iteration"] + 1 if state else 0
    model = for_training(cfg, build_model(cfg, classes, start), device)
    if start and state:
        _check_resumable(cfg, start, model, first_iter)
    ema = ModelEMA(model, **cfg.train.ema)
    if cfg.train.compile:
        model.compile()
    checkpoint = Checkpoint(
        weights=ema.model.state_dict(),
        architecture=describe(cfg.model),
        classes=classes,
        preprocessing=model.preprocessing,
        image_sides=record.image_sides,
    )
    # Evaluations take long, so the work done before each is saved too.
    periods = [cfg.train.checkpointer.period, cfg.train.eval_period]
    saver = Saver(folder, checkpoint, periods, cfg.train.checkpointer.max_to_keep)
    evaluation = _evaluation_hook(cfg, saver, ema.model, record.scores_are_stale)
    if comm.is_main_process():
        save_config(cfg, folder.path / "config.yaml")

    # Before the trainer's first exchange starts NCCL, after which forking the workers is not safe.
    if isinstance(loader, TrainLoader):
        batches = loader.batches(first_iter, cfg.train.max_iter, cfg.train.seed, pin_memory=device.type == "cuda")
    else:
        batches = (batch for batch in loader)
    with closing(batches):
        trainer = build_trainer(cfg, model, ema, batches)
        if state:
            trainer.load_state_dict(state)
        trainer.register_hooks(
            [
                hooks.IterationTimer(warmup_iter=1),  # Until a step is timed, the ETA can divide by zero.
                hooks.LRScheduler(scheduler=instantiate(cfg.lr_multiplier)),
                saver,
                evaluation,
                # After the evaluation's own start, so that a run that is killed there still finds its scores stale.
                hooks.CallbackHook(before_train=lambda _: record.write(folder.path)),
                *map(instantiate, cfg.train.hooks),
                _writer_hook(cfg),
            ]
        )
        size = sum(parameter.numel() for parameter in model.parameters()) / 1e6
        logger.info(f"Training {size:.1f} M parameters for {cfg.train.max_iter} steps in {trainer.precision.name}")
        trainer.train(first_iter, cfg.train.max_iter)
    if skipped := sorted(set().union(*comm.all_gather(getattr(loader, "unreadable", ())))):
        logger.warning("\n".join([f"{len(skipped)} images could not be read, and others stood in for them:", *skipped]))
    scores = evaluation.scores if evaluation else {}
    if "crop_size" in cfg.dataset and comm.is_main_process():
        crops = cfg.train.max_iter * cfg.dataloader.train.total_batch_size
        warn_of_overfitting(ema.model, get_records(cfg.dataset.train), classes, crops, scores.get("AP50"))
    if cfg.train.pictures and comm.is_main_process():
        write_picture(draw_curves(folder.path / "metrics.json"), folder.path / "curves.png")
    return scores


@contextmanager
def _running(config: DictConfig, log_folder: Path) -> Iterator[torch.device]:
    with _one_at_a_time, logging_to(log_folder):
        device = choose_device(requested_device(config))
        if device.type == "cpu":
            keep_freed_memory()
        elif device.index is not None:
            torch.cuda.set_device(device)
        counts = Counter(comm.all_gather(describe_device(device)))
        backend = f", over {torch.distributed.get_backend()}" if torch.distributed.is_initialized() else ""
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "a CPU build"
        devices = " and ".join(f"{count} x {name}" for name, count in counts.items())
        logger.info(f"Devices: {devices}{backend}. PyTorch {torch.__version__}, {build}.")
        yield device


def _training_state(last: Checkpoint, classes: Classes) -> dict:
    if last.training is None:
        raise UserError(f"{last.source} holds weights only. Start a new run from it with train.init_checkpoint.")
    if last.classes.names != classes.names:
        names = f"{list(last.classes.names)}, not on {list(classes.names)}"
        raise UserError(f"{last.source} was trained on the classes {names}. {START_ANEW}")
    if last.classes.ids != classes.ids:
        logger.warning(f"The classes' ids were {list(last.classes.ids)}. From now on they are {list(classes.ids)}.")
    return last.training


def _check_resumable(cfg: DictConfig, last: Checkpoint, model: DomeDETR, steps: int) -> None:
    if changes := differences(asdict(last.preprocessing), asdict(model.preprocessing), "model.preprocessing"):
        raise UserError(f"To resume {last.source}, repeat its command's overrides: {'; '.join(changes)}.")
    if steps > cfg.train.max_iter:
        raise UserError(f"{last.source} has had {steps} steps, more than train.max_iter.")


def _evaluation_hook(cfg: DictConfig, saver: Saver, model: DomeDETR, best_is_stale: bool) -> Evaluation | None:
    if cfg.dataset.eval is None:
        return None
    if is_test := re.search(r"(?<![a-z])test", cfg.dataset.eval.lower()):
        logger.info(f"{cfg.dataset.eval} is a test split, so no best checkpoint or threshold is chosen on it.")
    evaluate = SplitEvaluation(cfg, model, saver.checkpoint.classes, skips_unreadable=True, calibrates=not is_test)
    return Evaluation(saver, cfg.train.eval_period, evaluate, not is_test, best_is_stale)


def _writer_hook(cfg: DictConfig) -> HookBase | None:
    if not comm.is_main_process():
        return None
    writers = [*default_writers(cfg.train.output_dir, cfg.train.max_iter), *map(instantiate, cfg.train.writers)]
    # Writers see only a scalar's latest value, so they must run at least as often as the evaluation.
    return hooks.PeriodicWriter(writers, min(cfg.train.log_period, cfg.train.eval_period or cfg.train.log_period))
