"""How the process keeps its memory."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """Tells glibc to reuse freed memory, unless DOME_DETR_KEEP_MEMORY=0.

    By default it maps each large tensor afresh, and on a CPU the page faults take about a third of the time.
    """
    if os.environ.get("DOME_DETR_KEEP_MEMORY") != "0" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
