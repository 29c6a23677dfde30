"""Counts what makes a network slow on a GPU, on any device."""

from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_READ_A_VALUE = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "unique_dim"}
_MAY_TAKE_A_MASK = {"index", "index_put", "index_put_", "_index_put_impl_"}


def count_work(function):
    """The `operators` that `function` dispatches, views aside, and its `reads`, which would wait for a GPU.

    A read of a tensor that is on the host already counts too, so the figure errs on the high side.
    """
    counts = Counter(operators=0, reads=0)

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            name = operator.overloadpacket.__name__
            masked = name in _MAY_TAKE_A_MASK and any(i is not None and i.dtype == torch.bool for i in args[1])
            counts.update(operators=not operator.is_view, reads=masked or name in _READ_A_VALUE)
            return operator(*args, **kwargs or {})

    class Copies(TorchFunctionMode):  # On a CPU these never reach the dispatcher.
        def __torch_function__(self, method, types, args=(), kwargs=None):
            kwargs = kwargs or {}
            forced = method is torch.Tensor.numpy and kwargs.get("force", False)
            counts.update(reads=forced or method in (torch.Tensor.cpu, torch.Tensor.tolist))
            return method(*args, **kwargs)

    with Copies(), Operators():
        function()
    return counts
