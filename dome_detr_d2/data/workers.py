"""Worker processes that live exactly as long as the training process."""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
from torch.utils.data import DataLoader, Dataset

from ..errors import UserError
from ..utils.threads import count_cores


def map_in_workers(
    function: Callable[[Any], Any], arguments: Sequence, num_workers: int, pin_memory: bool
) -> Generator[Any, None, None]:
    """`map`, in order. The workers are forked by this call, and not when the first result is asked for."""
    loader = DataLoader(
        _Calls(function),
        sampler=arguments,
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=min(num_workers, count_cores()),
        worker_init_fn=_start_worker,
        pin_memory=pin_memory,
        # Ranks are spawned, and their workers would be too: each would import PyTorch again.
        multiprocessing_context="fork" if num_workers else None,
    )
    gc.freeze()  # A worker must not free what it inherits: an OpenVINO model would wait for threads that it lacks.
    try:
        return _raising(iter(loader))
    finally:
        gc.unfreeze()


@dataclass
class _Calls(Dataset):
    function: Callable[[Any], Any]

    def __getitem__(self, argument: Any) -> Any:
        try:
            return self.function(argument)
        except UserError as error:
            return error  # Raised in a worker, it would reach the user wrapped in a traceback.


def _raising(results: Iterator[Any]) -> Generator[Any, None, None]:
    for result in results:
        if isinstance(result, UserError):
            raise result
        yield result


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(worker: int) -> None:
    """Ctrl-C and job schedulers signal every process. Workers must outlast that, so that training can save."""
    parent = os.getppid()
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tells_the_sender = hasattr(signal, "sigtimedwait")  # macOS does not, so there any SIGTERM ends a worker.
    if tells_the_sender:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def exit_with_the_parent() -> None:
        # If the parent is killed, a worker can block for ever on a batch that nobody reads.
        while os.getppid() == parent:
            if not tells_the_sender:
                time.sleep(1)
            elif (received := signal.sigtimedwait([signal.SIGTERM], 1)) and received.si_pid == parent:
                break
        os._exit(0)

    threading.Thread(target=exit_with_the_parent, daemon=True).start()
