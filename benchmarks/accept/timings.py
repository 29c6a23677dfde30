"""How fast VisDrone's L trains and predicts. The goals are for an H100, and missing one is no failure."""

import gc
import statistics
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import instantiate
from PIL import Image
from torch.autograd import DeviceType

from dome_detr_d2.data.datasets.records import Record, make_annotation
from dome_detr_d2.data.scenes import make_scene
from dome_detr_d2.utils.allocator import keep_freed_memory
from dome_detr_d2.utils.threads import count_cores
from tests.counting import count_work
from tests.parity.inputs import scene

from .. import inference, recipe, training
from .steps import SHORT, Context, Row, measure

_OBJECTS = (5, 20, 35, 50, 70, 100, 250, 900)  # VisDrone's images have 53 on average, and up to 902.
_PEERS_MODEL = "l_visdrone"
_SAMPLES_A_SECOND = 20  # Four images in a step of 0.2 s.
_PROFILE_ENTRIES = 20


def training_step(context: Context) -> Iterator[Row]:
    """At 800 px, from random weights, which activate every window."""
    keep_freed_memory()
    small_side = 96 if context.peer is None else 160  # The peer takes only multiples of that.
    side, warm_up, timed = (small_side, 1, 1) if context.is_small else (800, 4, 20)
    cfg = recipe.visdrone_l(_photos(context), f"dataset.input_size={side}")
    cfg.dataloader.train.mapper.augmentations[0].strong_scales = [1.0]
    batches = list(recipe.batches(cfg, warm_up + timed, pin_memory=not context.is_small))
    objects = [len(item["instances"]) for batch in batches for item in batch]
    step, goal = recipe.stepper(cfg, instantiate(cfg.model), context.device), _goals(context)

    seconds = _seconds(step, batches)[warm_up:]
    what = f"L on {recipe.IMAGES} images of {side} px with {min(objects)} to {max(objects)} objects: median s"
    yield goal(what, statistics.median(seconds), most=0.2)
    yield measure("the slowest step, s", max(seconds))
    work = count_work(lambda: step(batches[-1]))
    yield measure("operators", work["operators"])
    if context.is_small:
        yield measure("reads that could wait for a GPU", work["reads"])
    else:
        yield goal("peak GB", torch.cuda.max_memory_allocated() / 1e9, most=16)
        yield measure("waits for the device", _count_waits(lambda: step(batches[-1])))
    yield from _profile(lambda: step(batches[-1]), context)

    if context.peer is not None:
        del step
        _free_memory(context)
        peer = training.peer(_PEERS_MODEL, Namespace(peer=context.peer, device=context.device))
        theirs = statistics.median(_seconds(peer, batches[: warm_up + 1 + timed // 4])[warm_up:])
        yield measure("the peer's step, with 500 queries for our 1,500 and no optimiser, s", theirs)
        yield goal("times as fast as the peer", theirs / statistics.median(seconds), least=5)
        if not context.is_small:
            yield measure("the peer's peak GB", torch.cuda.max_memory_allocated() / 1e9)


def prediction(context: Context) -> Iterator[Row]:
    """`Predictor` from pixels to boxes, beside the peer's network alone."""
    model, sizes, repeats = ("s_aitod", (1,), 1) if context.is_small else (_PEERS_MODEL, (1, 8), 10)
    image, goal = scene("typical")[0], _goals(context)

    def milliseconds(job: Callable[[Any], float]) -> dict[int, float]:
        return {n: 1000 * statistics.median(_seconds(job, [[image] * n] * (repeats + 1))[1:]) / n for n in sizes}

    ours = {}
    for precision in ("float32",) if context.is_small else ("tf32", "float16"):
        args = Namespace(device=context.device, precision=precision, compile=False, peer=context.peer)
        ours[precision] = milliseconds(inference.ours(model, args))
        yield from (measure(f"{model} in {precision}, batch {n}: ms an image", ours[precision][n]) for n in sizes)
    if context.peer is not None:
        default = next(iter(ours.values()))
        for n, theirs in milliseconds(inference.peer(model, args, our_allocator=False)).items():
            yield measure(f"the peer, batch {n}: ms an image", theirs)
            yield goal(f"times as fast as the peer by default, batch {n}", theirs / default[n], least=5)


def loader(context: Context) -> Iterator[Row]:
    """With Mosaic and MixUp, on JPEGs of VisDrone's usual size, and with the default workers."""
    cfg = recipe.visdrone_l(_photos(context))
    workers = min(cfg.dataloader.train.num_workers, count_cores())
    warm_up, timed = workers, workers * (2 if context.is_small else 10)
    times = [time.perf_counter() for _ in recipe.batches(cfg, warm_up + timed, pin_memory=not context.is_small)]
    rate = recipe.IMAGES * timed / (times[-1] - times[warm_up - 1])
    yield measure(f"samples a second from {workers} workers", rate, least=_SAMPLES_A_SECOND, miss=SHORT)
    yield measure("cores that each GPU then needs for 20", _SAMPLES_A_SECOND * workers / rate)


def _photos(context: Context) -> list[Record]:
    records = []
    for i, count in enumerate(_OBJECTS):
        drawn = make_scene(i, 1080, 1920, count)
        Image.fromarray(drawn.image).save(path := context.folder / f"{i}.jpg", quality=90)
        boxes = np.hstack([drawn.boxes[:, :2], drawn.boxes[:, 2:] - drawn.boxes[:, :2]]).tolist()
        records.append({"file_name": str(path), "annotations": list(map(make_annotation, boxes, drawn.classes))})
    return records


def _goals(context: Context) -> Callable[..., Row]:
    """A CPU at small sizes has none."""
    return lambda what, value, **bounds: measure(what, value, miss=SHORT, **({} if context.is_small else bounds))


def _seconds(job: Callable[[Any], float], cases: Sequence[Any]) -> list[float]:
    seconds = []
    for case in cases:
        start = time.perf_counter()
        job(case)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return seconds


def _count_waits(job: Callable[[], object]) -> int:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        job()
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def _profile(job: Callable[[], object], context: Context) -> Iterator[Row]:
    """A GPU's kernels, or a CPU's operators, by their own time."""
    with torch.profiler.profile() as profile:
        _seconds(lambda _: job(), [None])
    kind, key = (DeviceType.CPU, "self_cpu_time_total") if context.is_small else (DeviceType.CUDA, "device_time_total")
    entries = [(getattr(x, key) / 1000, x.count, x.key) for x in profile.key_averages() if x.device_type == kind]
    yield measure(f"profile: all {sum(count for _, count, _ in entries)} calls, ms", sum(ms for ms, _, _ in entries))
    for ms, count, name in sorted(entries, reverse=True)[:_PROFILE_ENTRIES]:
        yield measure(f"profile: {count} x {name[:60]}, ms", ms)


def _free_memory(context: Context) -> None:
    gc.collect()
    if not context.is_small:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
