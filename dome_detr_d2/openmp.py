"""How PyTorch's CPU threads wait for work. This runs before PyTorch is imported, so it must not import it."""

import ctypes
import os
import sys
from contextlib import suppress

_USERS_SETTINGS = ("OMP_WAIT_POLICY", "KMP_BLOCKTIME", "KMP_LIBRARY", "GOMP_SPINCOUNT")


def stop_spinning() -> None:
    """Lets OpenMP's threads sleep while they wait, unless the user has said how they should wait.

    By default they spin. If another process takes a core, the spinning thread keeps the one that it waits for from
    running, at each of the network's hundreds of operators.
    """
    if any(name in os.environ for name in _USERS_SETTINGS):
        return
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    if (loaded := sys.modules.get("torch._C")) is not None:
        # OpenMP has read the environment already. LLVM's and Intel's can still be told; GNU's lacks this function.
        with suppress(AttributeError):
            ctypes.CDLL(loaded.__file__).kmp_set_defaults(b"KMP_BLOCKTIME=0")
