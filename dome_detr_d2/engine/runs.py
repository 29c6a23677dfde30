"""The two things that train_net.py does, on one rank."""

import logging
import secrets
from collections import Counter
from contextlib import closing, nullcontext
from dataclasses import asdict
from pathlib import Path

import torch
from detectron2.config import LazyConfig, instantiate
from detectron2.engine import default_writers, hooks
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from omegaconf import DictConfig

from ..checkpoint import Checkpoint, describe, read_checkpoint
from ..config.autoconfig import fit_rendering, fit_settings
from ..config.defaults import fill_defaults, is_set
from ..data.datasets.catalog import get_records
from ..errors import UserError
from ..io.files import PathLike
from ..io.pictures import write_picture
from ..modeling import DomeDETR
from ..solver.ema import MovingAverage
from ..structures.classes import Classes
from ..utils.allocator import keep_freed_memory
from ..utils.devices import choose_device, describe_device
from ..visualization.curves import draw_curves
from .building import adopt_architecture, build_model, build_trained, build_trainer, differences, for_training
from .evaluation import SplitEvaluation
from .hooks import Evaluation, Saver
from .preparation import classes_of, is_test_split, register_datasets, resolve_length, start_logging
from .run_data import START_ANEW
from .run_folder import RunFolder
from .run_split import RunSplit

logger = logging.getLogger(__name__)


def evaluate(cfg: DictConfig) -> dict[str, float]:
    """Scores `train.init_checkpoint`, or else the last checkpoint in `train.output_dir`."""
    path = cfg.train.init_checkpoint or RunFolder(cfg.train.output_dir).last()
    if path is None:
        raise UserError("Say what to evaluate: add train.init_checkpoint=FILE to the command.")
    device = _start(cfg, Path(cfg.train.output_dir) / "inference")
    checkpoint = prepare_evaluation(cfg, path)
    model = build_trained(cfg, checkpoint).to(device).eval()
    if cfg.train.get("compile"):
        model.compile()
    return SplitEvaluation(cfg, model, checkpoint.classes)(is_last=True)


def prepare_evaluation(cfg: DictConfig, path: PathLike) -> Checkpoint:
    """Reads a checkpoint, and registers the split to score it on."""
    dataset = register_datasets(cfg)
    checkpoint = read_checkpoint(
        path, dataset.classes if dataset else cfg.dataset.eval and classes_of(cfg.dataset.eval)
    )
    RunSplit(cfg, dataset, checkpoint, "evaluate")
    if cfg.dataset.eval is None:
        raise UserError("The dataset has no validation split. To use all of its images, set dataset.eval=custom_all.")
    return checkpoint


def train(cfg: DictConfig, resume: bool = False) -> dict[str, float]:
    """Trains, and returns the last evaluation's metrics."""
    folder = RunFolder(cfg.train.output_dir)
    if not resume and folder.has_checkpoints():
        raise UserError(
            f"{folder.path} holds an earlier run's checkpoints. Add --resume to continue it, or choose another "
            "train.output_dir."
        )
    device = _start(cfg, folder.path)
    with folder.locked() if comm.is_main_process() else nullcontext():
        return _train(cfg, resume, folder, device)


def _train(cfg: DictConfig, resume: bool, folder: RunFolder, device: torch.device) -> dict[str, float]:
    dataset = register_datasets(cfg)
    classes = classes_of(cfg.dataset.train)
    start, state = _starting_point(cfg, folder, classes, resume)
    split = RunSplit(cfg, dataset, start, "resume" if state else "train").record()
    records = get_records(cfg.dataset.train)
    fit_rendering(cfg, records, start, resumes=state is not None)
    scored = get_records(cfg.dataset.eval) if cfg.dataset.eval else []
    fit_settings(cfg, records, start, resumes=state is not None, scored=scored)
    adopt_architecture(cfg, classes, start)
    loader = instantiate(cfg.dataloader.train)
    resolve_length(cfg, len(loader.dataset))
    if loader.batch_size % cfg.train.accumulation_steps:
        raise UserError(f"train.accumulation_steps must divide each process's {loader.batch_size} images a step.")

    first_iter = 0
    if start and state:
        _check_resumable(cfg, start, first_iter := state["iteration"] + 1)
        if is_set(cfg, "train.seed") and cfg.train.seed not in (-1, state["seed"]):
            raise UserError(f"To resume {start.source}, leave train.seed out or set it to the run's, {state['seed']}.")
        cfg.train.seed = state["seed"]
    elif cfg.train.seed < 0:
        cfg.train.seed = comm.all_gather(secrets.randbelow(2**31))[0]
    seed_all_rng(cfg.train.seed)
    model = build_model(cfg, classes, start)
    model = for_training(cfg, model, device, loader.batch_size // cfg.train.accumulation_steps)
    average = MovingAverage(model, **cfg.train.ema)
    if cfg.train.get("compile"):
        model.compile()
    checkpoint = Checkpoint(
        weights=average.model.state_dict(),
        architecture=describe(cfg.model),
        classes=classes,
        preprocessing=instantiate(cfg.dataloader.preprocessing),
        image_sides=split.image_sides,
    )
    evaluation = _evaluation_hook(cfg, folder, checkpoint, average.model, split.scores_are_stale)
    fill_defaults(cfg, {})  # So that the saved config holds plain values.
    if comm.is_main_process():
        LazyConfig.save(cfg, str(folder.path / "config.yaml"))

    # Before the trainer's first exchange starts NCCL, after which forking the workers is not safe.
    batches = loader.batches(
        start=first_iter, stop=cfg.train.max_iter, seed=cfg.train.seed, pin_memory=device.type == "cuda"
    )
    with closing(batches):
        trainer = build_trainer(cfg, model, average, batches)
        if state:
            trainer.load_state_dict(state)
        # Evaluations take long, so the work done before each is saved too.
        periods = [cfg.train.checkpointer.period, cfg.train.eval_period]
        trainer.register_hooks(
            [
                hooks.IterationTimer(warmup_iter=1),  # Until a step is timed, the ETA can divide by zero.
                hooks.LRScheduler(scheduler=instantiate(cfg.lr_multiplier)),
                Saver(folder, checkpoint, periods, cfg.train.checkpointer.max_to_keep),
                evaluation,
                # After the evaluation's own start, so that a run that is killed there still finds its scores stale.
                hooks.CallbackHook(before_train=lambda _: split.write(folder.path)),
                _writer_hook(cfg),
            ]
        )
        size = sum(parameter.numel() for parameter in model.parameters()) / 1e6
        logger.info(f"Training {size:.1f} M parameters for {cfg.train.max_iter} steps in {trainer.precision.name}")
        trainer.train(first_iter, cfg.train.max_iter)
    if skipped := sorted(set().union(*comm.all_gather(loader.unreadable))):
        logger.warning("\n".join([f"{len(skipped)} images could not be read, and others stood in for them:", *skipped]))
    if cfg.train.get("pictures") and comm.is_main_process():
        write_picture(draw_curves(folder.path / "metrics.json"), folder.path / "curves.png")
    return evaluation.scores if evaluation else {}


def _start(cfg: DictConfig, log_dir: Path) -> torch.device:
    start_logging(log_dir)
    device = choose_device(cfg.train.device)
    if device.type == "cpu":
        keep_freed_memory()
    elif device.index is not None:
        torch.cuda.set_device(device)
    counts = Counter(comm.all_gather(describe_device(device)))
    backend = f", over {torch.distributed.get_backend()}" if torch.distributed.is_initialized() else ""
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "a CPU build"
    devices = " and ".join(f"{count} x {name}" for name, count in counts.items())
    logger.info(f"Devices: {devices}{backend}. PyTorch {torch.__version__}, {build}.")
    return device


def _starting_point(
    cfg: DictConfig, folder: RunFolder, classes: Classes, resume: bool
) -> tuple[Checkpoint | None, dict | None]:
    """The checkpoint to start from and, if the run continues, the trainer's state."""
    path = folder.last() if resume else None
    if path is None:
        return read_checkpoint(cfg.train.init_checkpoint, classes) if cfg.train.init_checkpoint else None, None
    last = read_checkpoint(path)
    if last.training is None:
        raise UserError(f"{path} holds weights only. Start a new run from it with train.init_checkpoint.")
    if last.classes.names != classes.names:
        raise UserError(
            f"{path} was trained on the classes {list(last.classes.names)}, not on {list(classes.names)}. {START_ANEW}"
        )
    if last.classes.ids != classes.ids:
        logger.warning(f"The classes' ids were {list(last.classes.ids)}. From now on they are {list(classes.ids)}.")
    return last, last.training


def _check_resumable(cfg: DictConfig, last: Checkpoint, steps: int) -> None:
    preprocessing = instantiate(cfg.dataloader.preprocessing)
    if changes := differences(asdict(last.preprocessing), asdict(preprocessing), "preprocessing"):
        raise UserError(f"To resume {last.source}, repeat its command's overrides: {'; '.join(changes)}.")
    if steps > cfg.train.max_iter:
        raise UserError(f"{last.source} has had {steps} steps, more than train.max_iter.")


def _evaluation_hook(
    cfg: DictConfig, folder: RunFolder, checkpoint: Checkpoint, model: DomeDETR, best_is_stale: bool
) -> Evaluation | None:
    if cfg.dataset.eval is None:
        return None
    keep_best = not is_test_split(cfg.dataset.eval)
    if not keep_best:
        logger.info(f"{cfg.dataset.eval} is a test split, so no best checkpoint is chosen on it.")
    evaluate = SplitEvaluation(cfg, model, checkpoint.classes, skips_unreadable=True)
    return Evaluation(folder, checkpoint, cfg.train.eval_period, evaluate, keep_best, best_is_stale)


def _writer_hook(cfg: DictConfig) -> hooks.PeriodicWriter | None:
    if not comm.is_main_process():
        return None
    # Writers see only a scalar's latest value, so they must run at least as often as the evaluation.
    period = min(cfg.train.log_period, cfg.train.eval_period or cfg.train.log_period)
    return hooks.PeriodicWriter(default_writers(cfg.train.output_dir, cfg.train.max_iter), period)
