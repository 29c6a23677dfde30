"""Replays the network's stages as CUDA graphs. For a small batch, launching kernels takes longer than running them."""

import gc
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map_only

from ..modeling import DomeDETR
from ..modeling.structures import Predictions, Pyramid, Queries, RawOutputs, Size, Windows
from ..modeling.tiling.network import TorchNetwork

_MOST_PIXELS = 2 * 800**2  # A larger batch keeps the GPU busy anyway, and its graphs would hold much memory.
_EAGER_CALLS = 2  # A shape that comes only this often is not worth a graph.
_MOST_GRAPHS = 16  # For each stage.
_OURS = "dome_detr_d2."
_PLAIN = (_OURS, "torch.nn.", "detectron2.", "timm.layers.", "timm.models.hgnet", "timm.models._")
_ONE_CAPTURE = threading.Lock()

for _structure in (Windows, Pyramid, Queries, Predictions):
    torch.export.register_dataclass(_structure)


@dataclass
class _Graph:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any

    @classmethod
    def capture(cls, forward: Callable[..., Any], arguments: tuple, pool: Any, stream: torch.cuda.Stream) -> "_Graph":
        own, graph = tree_map_only(Tensor, Tensor.clone, arguments), torch.cuda.CUDAGraph()
        with _ONE_CAPTURE, ExitStack() as stack:
            if gc.isenabled():  # Freeing another network's graph would break the capture.
                gc.disable()
                stack.callback(gc.enable)
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                outputs = forward(*own)
        return cls(graph, [x for x in tree_flatten(own)[0] if isinstance(x, Tensor)], outputs)

    def replay(self, inputs: list[Tensor]) -> Any:
        for own, given in zip(self.inputs, inputs, strict=True):
            own.copy_(given)
        self.graph.replay()
        return tree_map_only(Tensor, Tensor.clone, self.outputs)  # The graphs share their memory.


@dataclass
class _Stage:
    module: nn.Module
    pool: Any
    stream: torch.cuda.Stream  # Graphs share a pool's memory only if they were captured on one stream.
    calls: Counter[Hashable] = field(default_factory=Counter)
    graphs: dict[Hashable, _Graph] = field(default_factory=dict)

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """Meanwhile the module runs through its graphs, for this thread."""
        eager, thread = self.module.forward, threading.get_ident()

        def forward(*arguments: Any, **named: Any) -> Any:
            if named or threading.get_ident() != thread:
                return eager(*arguments, **named)
            return self._run(eager, arguments)

        self.module.forward = forward
        try:
            yield
        finally:
            del self.module.forward

    def _run(self, eager: Callable[..., Any], arguments: tuple) -> Any:
        leaves = tree_flatten(arguments)[0]
        key = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        if key not in self.graphs:
            self.calls[key] += 1
            if self.calls[key] <= _EAGER_CALLS or len(self.graphs) == _MOST_GRAPHS:
                return eager(*arguments)
            self.graphs[key] = _Graph.capture(eager, arguments, self.pool, self.stream)
        return self.graphs[key].replay([x for x in leaves if isinstance(x, Tensor)])


class GraphedNetwork(TorchNetwork):
    """A `TorchNetwork` on a GPU, for a model that no longer changes. Its results are the same."""

    def __init__(self, model: DomeDETR, precision: str, source: object) -> None:
        super().__init__(model, precision, source)
        self._arguments = model, precision, source
        self._lock = threading.Lock()
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(model.device)
        self._stages = [_Stage(stage, pool, stream) for stage in model.stages() if _can_be_captured(stage)]

    def _detect(self, images: Tensor, tiles: tuple[Tensor, Size] | None) -> RawOutputs:
        with self._lock, torch.cuda.device(self.model.device), ExitStack() as stack:
            for stage in self._stages if images.numel() // 3 <= _MOST_PIXELS else []:
                stack.enter_context(stage.replaying())
            return super()._detect(images, tiles)

    def __reduce__(self) -> tuple[type, tuple]:
        return GraphedNetwork, self._arguments  # A copy captures graphs of its own.


def _can_be_captured(stage: nn.Module) -> bool:
    """A graph repeats kernels, not Python, and a module that we do not know may branch on a value."""
    homes = [type(module).__module__ for module in stage.modules()]
    return homes[0].startswith(_OURS) and all(home.startswith(_PLAIN) for home in homes)
