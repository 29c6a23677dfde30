"""Where the work runs, and how the process keeps its memory."""

import ctypes
import os
import platform

import torch

from .errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def choose_device(name: str | int | torch.device | None) -> torch.device:
    """The named device, or CUDA if there is one and else the CPU."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    except RuntimeError as error:
        raise UserError(f"{name!r} is not a device. Try cpu, cuda or cuda:1.") from error
    if device.type not in ("cpu", "cuda"):
        raise UserError(f"The device {name} is not supported. Try cpu or cuda.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"The device {name} was asked for, but PyTorch sees {torch.cuda.device_count()} CUDA devices.")
    return device


def keep_freed_memory() -> None:
    """Tells glibc to reuse freed memory, unless DOME_DETR_KEEP_MEMORY=0.

    By default it maps each large tensor afresh, and on a CPU the page faults take about a third of the time.
    """
    if os.environ.get("DOME_DETR_KEEP_MEMORY") != "0" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
