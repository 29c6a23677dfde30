"""How PyTorch's CPU threads wait for work. This runs before PyTorch is imported, so it must not import it."""

import ctypes
import os
import sys
from contextlib import suppress

_USERS_SETTINGS = ("OMP_WAIT_POLICY", "KMP_BLOCKTIME", "KMP_LIBRARY")


def limit_spinning() -> None:
    """Lets waiting threads sleep after 1 ms instead of 200, unless the user has said how they should wait.

    If another process takes a core, a spinning thread keeps the one that it waits for from running. Not spinning at all
    would double a step's time on an idle machine. This is for LLVM's and Intel's OpenMP, which conda's PyTorch has.
    """
    if any(name in os.environ for name in _USERS_SETTINGS):
        return
    os.environ["KMP_BLOCKTIME"] = "1"
    if (loaded := sys.modules.get("torch._C")) is not None:  # OpenMP has read the environment already.
        with suppress(AttributeError):
            ctypes.CDLL(loaded.__file__).kmp_set_defaults(b"KMP_BLOCKTIME=1")
