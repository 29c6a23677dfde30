"""Runs contenders in processes of their own. They take turns, so that a noisy moment hits all alike."""

import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from tests.counting import count_work
from tests.parity.inputs import released_state

# Does the work once for a case, and returns a number by which the contenders' results can be compared.
Job = Callable[[Any], float]

_job: Job  # Each process's own.


@dataclass
class Result:
    seconds: float  # The median.
    value: float
    peak_gb: float  # The process's so far: in the GPU's memory if it uses that.
    operators: int
    reads: int


@dataclass
class without_allocator_settings:
    """A contender whose process starts without those that ./run makes."""

    load: Callable[[], Job]

    def __call__(self) -> Job:
        return self.load()


def race(
    contenders: Sequence[Callable[[], Job]], cases: Iterable[Any], repeats: int, count: bool = True
) -> list[list[Result]]:
    """For each case, each contender's result. A contender is a picklable function that sets up its job."""
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        processes = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in contenders]
        starts = []
        for process, load in zip(processes, contenders, strict=True):
            with patch.dict(os.environ, {"GLIBC_TUNABLES": ""} if isinstance(load, without_allocator_settings) else {}):
                starts.append(process.submit(_set_up, load))
        for started in starts:
            started.result()
        return [_take_turns(processes, case, repeats, count) for case in cases]


def _take_turns(processes: list[ProcessPoolExecutor], case: Any, repeats: int, count: bool) -> list[Result]:
    turns = []
    for process in processes * (repeats + 1):
        time.sleep(0.1)  # Until the last one's threads have stopped spinning.
        turns.append(process.submit(_time, case).result())
    results = []
    for i, process in enumerate(processes):
        seconds, values, peaks = zip(*turns[len(processes) + i :: len(processes)], strict=True)  # One turn warms up.
        work = process.submit(_count, case).result() if count else {"operators": 0, "reads": 0}
        results.append(Result(statistics.median(seconds), values[-1], peaks[-1], **work))
    return results


def _set_up(load: Callable[[], Job]) -> None:
    global _job
    _job = load()
    released_state.cache_clear()


def _time(case: Any) -> tuple[float, float, float]:
    start = time.perf_counter()
    value = _job(case)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        return time.perf_counter() - start, value, torch.cuda.max_memory_allocated() / 1e9
    seconds = time.perf_counter() - start
    # Not getrusage, whose peak a process inherits from its parent.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, value, int(kilobytes) * 1024 / 1e9


def _count(case: Any) -> dict[str, int]:
    with torch.compiler.set_stance("force_eager"):
        return dict(count_work(lambda: _job(case)))
