"""Runs each step in a process of its own, so that neither a crash, a hang nor a broken GPU context costs another."""

import importlib
import json
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from dome_detr_d2.utils.threads import count_cores

ROOT = Path(__file__).parents[2]
OK, FAILED, SHORT = "ok", "FAILED", "short of the goal"
_LINES_OF_A_FAILURE = 30


@dataclass(frozen=True)
class Context:
    device: str
    folder: Path  # The step's own.
    peer: str | None  # Where it is installed, or None.

    @property
    def is_small(self) -> bool:
        return self.device == "cpu"


@dataclass(frozen=True)
class Row:
    step: str = ""
    what: str = ""
    measured: float | None = None
    wanted: str = ""
    verdict: str = ""


def measure(
    what: str, value: float, *, least: float | None = None, most: float | None = None, miss: str = FAILED
) -> Row:
    """A row whose verdict is `miss` if the value is out of bounds, or NaN."""
    if least is None and most is None:
        return Row(what=what, measured=float(value))
    holds, wanted = (value >= least, f"at least {least:g}") if most is None else (value <= most, f"at most {most:g}")
    return Row(what=what, measured=float(value), wanted=wanted, verdict=OK if holds else miss)


Step = Callable[[Context], Iterator[Row]]


def run_steps(steps: Sequence[Step], context: Context, deadline: float, at_once: int) -> list[Row]:
    """`deadline` is a time of `time.monotonic`."""
    threads = {"OMP_NUM_THREADS": str(max(count_cores() // at_once, 1))}
    with ThreadPoolExecutor(at_once) as pool:
        results = pool.map(lambda step: _run(step, context, deadline, threads | os.environ), steps)
        return [replace(row, step=step.__name__) for step, rows in zip(steps, results, strict=True) for row in rows]


def _run(step: Step, context: Context, deadline: float, variables: dict[str, str]) -> list[Row]:
    (folder := context.folder / step.__name__).mkdir()
    rows, log, start = folder / "rows.jsonl", folder / "output.txt", time.monotonic()
    rows.touch()
    arguments = [step.__module__, step.__name__, context.device, str(folder), json.dumps(context.peer)]
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, *arguments],
            stdout=output,
            stderr=subprocess.STDOUT,
            env=variables | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])},
            start_new_session=True,
        )
    try:
        status = process.wait(max(deadline - start, 0))
        fault = f"ended with status {status}" if status else None
    except subprocess.TimeoutExpired:
        fault = "ran out of time"
    finally:
        _kill_all(process)

    found = [Row(**json.loads(line)) for line in rows.read_text().splitlines()]
    found += [Row(what=fault, verdict=FAILED)] if fault else []
    failed = any(row.verdict == FAILED for row in found)
    ending = log.read_text(errors="replace").splitlines()[-_LINES_OF_A_FAILURE:] if failed else []
    outcome = f"{step.__name__} {'failed' if failed else 'is done'} after {time.monotonic() - start:.0f} s"
    print("\n    ".join([outcome, *ending]), file=sys.stderr, flush=True)
    return found


def _kill_all(process: subprocess.Popen) -> None:
    """Its ranks and workers too."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _be_the_step(module: str, name: str, device: str, folder: str, peer: str) -> None:
    """Each row is written as it comes, so that those before a crash are kept."""
    with Path(folder, "rows.jsonl").open("w", buffering=1) as file:
        try:
            for row in getattr(importlib.import_module(module), name)(Context(device, Path(folder), json.loads(peer))):
                print(json.dumps(asdict(row)), file=file)
        except Exception as error:
            traceback.print_exc()
            cause = traceback.format_exception_only(error)[-1].splitlines()[0][:100]
            print(json.dumps(asdict(Row(what=cause, verdict=FAILED))), file=file)


if __name__ == "__main__":
    _be_the_step(*sys.argv[1:])
