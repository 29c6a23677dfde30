"""Whole training runs on the built-in scenes, through train_net.py's own paths."""

import json
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch._dynamo.utils import counters

from dome_detr_d2.config import load_config
from dome_detr_d2.data.scenes import DEMO_SEEDS, PACKED_SEEDS, write_scenes
from dome_detr_d2.engine import runs
from dome_detr_d2.utils.devices import count_gpus

from .steps import ROOT, Context, Row, measure

_FEW_SEEDS = {"train": range(40), "val": range(10_000, 10_006)}
_LEAST_AP = 80  # The demo's usual AP is 85.
_STEPS = {"demo": (1000, 160), "custom/dome_t": (500, 80)}  # On a GPU, and at small sizes.
_SMALL_DEMO, _LEAST_SMALL_AP = ["train.ema.decay=0.8", "train.precision=bfloat16"], 15
_PAPER_RECIPE = ["--config-file", "ablations/paper_losses", "model.backbone.weights=random", "dataset.crop_size=128"]


def demo(context: Context) -> Iterator[Row]:
    settings = yield from _train_demo(context, "demo")
    by_precision = {name: _evaluate(settings, name) for name in ("float32", "bfloat16", "float16")}
    for name in ("bfloat16", "float16"):
        yield measure(f"AP lost by predicting in {name}", by_precision["float32"] - by_precision[name], most=1.5)


def compiled_demo(context: Context) -> Iterator[Row]:
    """With T, which has every stage."""
    # A CPU would spend many minutes on C++ that it should never use. This backend traces the same graphs.
    with torch.compiler.set_stance(force_backend="eager" if context.is_small else None):
        yield from _train_demo(context, "custom/dome_t", "train.compile=True", "train.eval_period=0")
    yield measure("compiled graphs", counters["stats"]["unique_graphs"], least=5)
    yield measure("graph breaks", sum(counters["graph_break"].values()), most=0)


def _train_demo(context: Context, config: str, *overrides: str) -> Iterator[Row]:
    settings = _scenes(context, _FEW_SEEDS if context.is_small else DEMO_SEEDS, side=320)
    settings += [f"train.output_dir={context.folder / 'run'}", *(_SMALL_DEMO if context.is_small else [])]
    settings.append(f"train.max_iter={_STEPS[config][context.is_small]}")
    start = time.perf_counter()
    scores = runs.train(load_config(config, [*settings, *overrides]))
    yield measure("AP after mixed precision", scores["AP"], least=_LEAST_SMALL_AP if context.is_small else _LEAST_AP)
    yield measure("seconds, beside the other checks", time.perf_counter() - start)
    return settings


def _evaluate(settings: list[str], precision: str) -> float:
    return runs.evaluate(load_config("demo", [*settings, f"train.eval_precision={precision}"]))["AP"]


def resuming(context: Context) -> Iterator[Row]:
    """With workers, and on a GPU with float16's loss scale."""
    steps = 10 if context.is_small else 120
    settings = [*_scenes(context), f"train.max_iter={steps}", "train.checkpointer.period=3", "dataset.eval=null"]
    settings += ["dataloader.train.num_workers=2", "dataset.crop_size=96"]
    settings += ["dataloader.train.total_batch_size=2" if context.is_small else "train.precision=float16"]
    stopped, whole = context.folder / "stopped", context.folder / "whole"
    process = subprocess.Popen(_command(stopped, "--config-file", "demo", *settings))
    while process.poll() is None and not (stopped / "last_checkpoint").exists():
        time.sleep(0.01)
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM, f"SIGTERM gave the status {process.returncode}"
    saved = _state(stopped / (stopped / "last_checkpoint").read_text())
    yield measure("the step at which SIGTERM saved it", saved["iteration"] + 1, most=steps - 1)

    for output in (stopped, whole):
        runs.train(load_config("demo", [*settings, f"train.output_dir={output}"]), resume=True)
    states = [_state(output / "model_final.pth") for output in (stopped, whole)]
    yield measure("steps that the resumed run took", states[0]["average_updates"], least=0.9 * steps)
    resumed, undisturbed = (torch.cat([x.flatten().float() for x in own["model"].values()]) for own in states)
    if context.is_small:
        yield measure("its weights, from an undisturbed run's", (resumed - undisturbed).abs().max(), most=0)
    else:  # A GPU's kernels are not deterministic.
        losses = [_logged(output, "total_loss")[-1] for output in (stopped, whole)]
        yield measure("its last loss, from an undisturbed run's", abs(losses[0] / losses[1] - 1), most=0.15)


def ddp(context: Context) -> Iterator[Row]:
    """S on every GPU. Its first gradient must be that of one process with the whole batch."""
    ranks = 2 if context.is_small else count_gpus()
    settings = [*_scenes(context), f"dataloader.train.total_batch_size={2 * ranks}", "train.log_period=1"]
    settings += ["model.queries.paqi.max_queries=300", "model.queries.num_queries=100"]
    exact = ["train.max_iter=1", "train.precision=float32", "model.denoiser=null", "dataset.eval=null"]
    exact += ["train.freeze_batch_norm=True"] if context.is_small else []  # SyncBatchNorm needs GPUs.
    one, several, usual = (context.folder / name for name in ("one", "several", "usual"))

    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    subprocess.run(_command(several, *_PAPER_RECIPE, *settings, *exact, launcher=torchrun), check=True)
    runs.train(load_config(_PAPER_RECIPE[1], [*_PAPER_RECIPE[2:], *settings, *exact, f"train.output_dir={one}"]))
    backend = "gloo" if context.is_small else "nccl"
    assert f"over {backend}" in (several / "log.txt").read_text(), f"The run did not use {backend}"
    for name in ("total_loss", "grad_norm"):
        difference = abs(_logged(several, name)[0] / _logged(one, name)[0] - 1)
        yield measure(f"{ranks} x {backend} under torchrun: {name}, from one process's", difference, most=0.02)

    if not context.is_small:  # On a CPU the tests do this.
        launch = {"launcher": torchrun} if ranks == 1 else {}
        flags = [f"--num-gpus={ranks}", "train.max_iter=10", "train.eval_period=5"]
        subprocess.run(_command(usual, *_PAPER_RECIPE, *settings, *flags, **launch), check=True)
        yield measure("steps with mixed precision and denoising", len(_logged(usual, "total_loss")), least=8)
        yield measure("evaluations", len(_logged(usual, "bbox/AP")), least=2)


def _scenes(context: Context, seeds: dict[str, range] = _FEW_SEEDS, side: int = 160) -> list[str]:
    """Draws them, and returns the settings of a run on them."""
    write_scenes(context.folder / "scenes", seeds, side, PACKED_SEEDS if seeds == DEMO_SEEDS else ())
    return [f"dataset.path={context.folder / 'scenes'}", f"train.device={context.device}", "train.pictures=False"]


def _command(output: Path, *arguments: str, launcher: list[str] | None = None) -> list[str]:
    return [sys.executable, *(launcher or []), str(ROOT / "train_net.py"), *arguments, f"train.output_dir={output}"]


def _state(checkpoint: Path) -> dict:
    return torch.load(checkpoint, "cpu", weights_only=True)["training"]


def _logged(output: Path, key: str) -> list[float]:
    return [line[key] for line in map(json.loads, (output / "metrics.json").read_text().splitlines()) if key in line]
