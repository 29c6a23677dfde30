"""Starts the processes of a run: on GPUs with NCCL or, unlike Detectron2's `launch`, on CPUs with gloo."""

import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from multiprocessing.queues import SimpleQueue
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.utils import comm

from ..errors import Interrupted, UserError, is_users_to_fix
from ..utils.devices import DeviceName, choose_device, choose_device_type

_TIMEOUT = timedelta(minutes=30)
# PyTorch raises a plain RuntimeError when another rank, or a worker of a loader, is gone.
_PROCESS_GONE = re.compile(r"Connection (closed|reset) by peer|gloo.*Broken pipe|DataLoader worker .* (killed|exited)")
_WAY_ON = "If memory ran out, use a smaller batch or fewer workers. --resume continues from the last checkpoint."


class _ProcessGoneError(UserError):
    """The effect of another process's end, and not its cause."""


@dataclass(frozen=True, kw_only=True)
class Cluster:
    device: DeviceName
    num_gpus: int = 1  # Processes on each machine.
    num_machines: int = 1
    machine_rank: int = 0
    dist_url: str = "auto"  # "auto" finds a free port on this machine.


def is_process_gone(error: BaseException | None) -> bool:
    return isinstance(error, RuntimeError) and _PROCESS_GONE.search(str(error)) is not None


@contextmanager
def _reporting_lost_processes() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_process_gone(error):
            raise
        cause = str(error).splitlines()[0].strip(". ")
        raise _ProcessGoneError(f"Another process of this run has ended: {cause}. {_WAY_ON}") from error


@_reporting_lost_processes()
def launch(main: Callable[[], Any], cluster: Cluster) -> Any:
    """Runs `main` on each of this machine's ranks, and returns the first's result. Under torchrun this is one rank."""
    if "LOCAL_WORLD_SIZE" in os.environ and "RANK" in os.environ:
        keys = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        rank, world_size, local_rank, processes = (int(os.environ[key]) for key in keys)
        kind = choose_device_type(cluster.device, processes) if world_size > 1 else choose_device(cluster.device).type
        return _run_rank(main, kind, "env://", rank, world_size, local_rank, processes)
    if min(cluster.num_gpus, cluster.num_machines) < 1 or not 0 <= cluster.machine_rank < cluster.num_machines:
        raise UserError("--num-gpus and --num-machines must be at least 1, and --machine-rank below --num-machines.")
    if cluster.num_gpus * cluster.num_machines == 1:
        return main()
    return _spawn(main, replace(cluster, device=choose_device_type(cluster.device, cluster.num_gpus)))


def _spawn(main: Callable[[], Any], cluster: Cluster) -> Any:
    url = cluster.dist_url
    if url == "auto":
        if cluster.num_machines > 1:
            raise UserError("With several machines, give --dist-url tcp://FIRST_MACHINE:PORT.")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            url = f"tcp://127.0.0.1:{probe.getsockname()[1]}"

    endings = mp.get_context("spawn").SimpleQueue()
    ranks = mp.start_processes(_spawned, (main, cluster, url, endings), cluster.num_gpus, join=False)
    assert ranks is not None

    def pass_on(*_: object) -> None:
        for pid in ranks.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    failure, reported = None, []
    try:
        with handling_stops(pass_on):
            while not ranks.join():
                pass
    except (mp.ProcessRaisedException, mp.ProcessExitedException) as error:
        failure = error
    while not endings.empty():
        reported.append(endings.get())
    errors = [ending for ending in reported if isinstance(ending, BaseException)]
    if cause := _cause(errors, failure, first_rank=cluster.machine_rank * cluster.num_gpus):
        raise cause
    return reported[0]


@contextmanager
def handling_stops(handler: Callable[..., None]) -> Iterator[None]:
    """For SIGINT and SIGTERM. Only the main thread gets signals, so in another this does nothing."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _cause(reported: list[BaseException], failure: Exception | None, first_rank: int) -> BaseException | None:
    """Why the run ended, from what the ranks reported and the first failure that the launcher saw."""
    if own := [ending for ending in reported if not isinstance(ending, _ProcessGoneError)]:
        return own[0]
    if not isinstance(failure, mp.ProcessExitedException):
        return failure
    if failure.signal_name == "SIGTERM":
        return Interrupted(128 + signal.SIGTERM)
    if failure.signal_name is None and reported:
        return reported[0]
    how = f"was killed by {failure.signal_name}" if failure.signal_name else f"ended with status {failure.exit_code}"
    return UserError(f"Rank {first_rank + failure.error_index} {how}. {_WAY_ON}")


def _spawned(local_rank: int, main: Callable[[], Any], cluster: Cluster, url: str, endings: SimpleQueue) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // cluster.num_gpus))
    rank, world_size = cluster.machine_rank * cluster.num_gpus + local_rank, cluster.num_machines * cluster.num_gpus
    try:
        with _reporting_lost_processes():
            result = _run_rank(main, str(cluster.device), url, rank, world_size, local_rank, cluster.num_gpus)
        if local_rank == 0:
            endings.put(result)
    except Interrupted as ending:
        endings.put(ending)
    except (UserError, OSError, KeyboardInterrupt) as ending:
        if isinstance(ending, OSError) and not is_users_to_fix(ending):
            raise
        endings.put(ending)
        sys.exit(1)  # So that the launcher ends the ranks that are waiting for this one.


def _run_rank(
    main: Callable[[], Any], device_type: str, url: str, rank: int, world_size: int, local_rank: int, processes: int
) -> Any:
    if device_type == "cuda":
        torch.cuda.set_device(local_rank)
    backend = "nccl" if device_type == "cuda" else "gloo"
    # Without `device_id`, NCCL starts at its first exchange, which lets the loader fork its workers before that.
    dist.init_process_group(backend, init_method=url, rank=rank, world_size=world_size, timeout=_TIMEOUT)
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(processes)  # Where both Detectron2s look for the local rank.
    result = main()
    comm.synchronize()
    dist.destroy_process_group()
    return result
