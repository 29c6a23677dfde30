"""One training step, and the state that a resumed run needs."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import reduce
from typing import Any

import numpy as np
import torch
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..checkpoint.checkpoint import load_whole
from ..data.loaders import Batch
from ..errors import UserError
from ..modeling import DomeDETR
from ..modeling.losses.criterion import PER_PIXEL_LOSSES
from ..solver.ema import ModelEMA
from ..utils.precision import Precision

logger = logging.getLogger(__name__)


class Trainer(TrainerBase):
    """Detectron2's loop around a step with mixed precision, accumulation, clipping and a moving average.

    Attributes:
        wants_to_stop: set this on any rank, and after the next step `stopping` is true on all of them.
        is_loading: whether it is waiting for a batch, and so between two steps.
    """

    def __init__(
        self,
        *,
        model: DomeDETR,
        batches: Iterator[Batch],
        optimizer: torch.optim.Optimizer,
        ema: ModelEMA,
        precision: Precision,
        accumulation_steps: int,
        clip_norm: float,
        max_skipped_steps: int,
        seed: int,
        ddp: Mapping[str, Any],
    ) -> None:
        super().__init__()
        self.model = model
        self.batches = batches
        self.optimizer = optimizer
        self.ema = ema
        self.precision = precision
        self.accumulation_steps = accumulation_steps
        self.clip_norm = clip_norm
        self.max_skipped_steps = max_skipped_steps
        self.seed = seed
        self.wants_to_stop = self.stopping = self.is_loading = False

        device = model.device
        self._parallel: Any = model
        if torch.distributed.is_initialized():  # Of one rank too, so that a single GPU can try NCCL.
            device_ids = [device] if device.type == "cuda" else None
            self._parallel = DistributedDataParallel(model, device_ids, **ddp)
            if device.type == "cpu":
                self._parallel.register_comm_hook(None, _mean_in_rank_order)
        self._parameters = list(model.parameters())
        self._scaler = torch.GradScaler(device.type, init_scale=2.0**10, enabled=precision.name == "float16")
        self._statistics = _BufferBackup(model)
        self._skipped_in_a_row = 0

    def run_step(self) -> None:
        start = time.perf_counter()
        self.is_loading = True
        batch = next(self.batches)
        self.is_loading = False
        self.storage.put_scalar("data_time", time.perf_counter() - start)

        # Denoising draws from this generator, and a resumed run must draw the same.
        torch.manual_seed(np.random.SeedSequence([self.seed, self.iter, comm.get_rank()]).generate_state(1)[0])
        self._statistics.save()
        losses = self.compute_gradients(batch)
        self._scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self._parameters, self.clip_norm, foreach=True)

        # After this exchange all ranks hold the same numbers, so they skip and stop together.
        shared = torch.stack([*losses.values(), norm, torch.full_like(norm, self.wants_to_stop)])
        if comm.get_world_size() > 1:
            torch.distributed.all_reduce(shared)
        *values, grad_norm, votes_to_stop = (shared / comm.get_world_size()).tolist()
        self.stopping = votes_to_stop > 0

        if math.isfinite(sum(values) + grad_norm):
            self.optimizer.step()
            self.ema.update()
            self._skipped_in_a_row = 0
            self.storage.put_scalars(
                total_loss=sum(values), grad_norm=grad_norm, **dict(zip(losses, values, strict=True))
            )
        else:
            self._skip([name for name, value in zip(losses, values, strict=True) if not math.isfinite(value)])
        self._scaler.update()

    def compute_gradients(self, batch: Batch) -> dict[str, Tensor]:
        """Leaves the batch's gradients, averaged over the ranks, in the model. Returns this rank's losses."""
        self.optimizer.zero_grad()
        size = len(batch) // self.accumulation_steps
        parts = [batch[start : start + size] for start in range(0, len(batch), size)]
        total = torch.zeros(())
        for part, object_share in zip(parts, self._object_shares(parts), strict=True):
            waits = self._parallel is not self.model and part is not parts[-1]
            with self._parallel.no_sync() if waits else nullcontext(), self.precision.products():
                with self.precision.autocast():
                    losses = self._parallel(part)
                weighted = torch.stack(
                    [
                        loss / len(parts) if name in PER_PIXEL_LOSSES else loss * object_share
                        for name, loss in losses.items()
                    ]
                )
                self._scaler.scale(weighted.sum()).backward()
            total = weighted.detach() + total
        return dict(zip(losses, total, strict=True))

    def _object_shares(self, parts: list[Batch]) -> Tensor:
        """Losses are means over objects, so each part counts by its share of them, and not equally."""
        counts = torch.tensor([sum(len(item["instances"]) for item in part) for part in parts])
        counts = counts.to(self.model.device, non_blocking=True)
        if len(parts) > 1 and comm.get_world_size() > 1:
            torch.distributed.all_reduce(counts)
        return counts.clamp(min=1) / counts.sum().clamp(min=1)

    def _skip(self, bad_losses: list[str]) -> None:
        self._statistics.restore()
        self._skipped_in_a_row += 1
        self.storage.put_scalar("skipped_in_a_row", self._skipped_in_a_row, smoothing_hint=False)
        logger.warning(f"Iteration {self.iter} is skipped. Not finite: {', '.join(bad_losses) or 'the gradient'}.")
        if self._skipped_in_a_row >= self.max_skipped_steps:
            raise UserError(
                f"{self._skipped_in_a_row} steps in a row were not finite, so training stops at iteration {self.iter}. "
                "Try a lower optimizer.lr, or train.precision=float32."
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "iteration": self.iter,
            "seed": self.seed,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
            "average_updates": self.ema.updates,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_whole(self.model, state["model"], "The checkpoint")
        # Only the moments: the rates are the config's, so that a resumed run can lower them.
        groups = [group | {"initial_lr": group["lr"]} for group in self.optimizer.state_dict()["param_groups"]]
        moments = state["optimizer"]["state"]
        if [group["params"] for group in groups] != [group["params"] for group in state["optimizer"]["param_groups"]]:
            logger.warning("The checkpoint was trained with another optimiser, so this one's moments start afresh.")
            moments = {}
        self.optimizer.load_state_dict({"state": moments, "param_groups": groups})
        # The fused step pairs elements by their place in memory, and a file's moments may be laid out otherwise.
        for parameter, own in self.optimizer.state.items():
            for key in [key for key in own if key.startswith("exp_avg")]:
                own[key] = torch.empty_like(parameter).copy_(own[key].reshape_as(parameter))
        self.ema.updates = state["average_updates"]
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])


def _mean_in_rank_order(state: None, bucket: torch.distributed.GradBucket) -> torch.futures.Future[Tensor]:
    """DDP regroups its buckets after its first step, and with them all-reduce's order of summing. A resumed run's
    first step would then round differently from the same step of an undisturbed run."""
    shares = [torch.empty_like(bucket.buffer()) for _ in range(comm.get_world_size())]
    gathered = torch.distributed.all_gather(shares, bucket.buffer(), async_op=True).get_future()
    return gathered.then(lambda _: reduce(torch.add, shares) / len(shares))


class _BufferBackup:
    """BatchNorm's statistics change in the forward pass, before anyone knows whether the step is sound."""

    def __init__(self, model: nn.Module) -> None:
        # One list a dtype, or each copy becomes a kernel of its own.
        dtypes = {buffer.dtype for buffer in model.buffers()}
        self._live = [[buffer for buffer in model.buffers() if buffer.dtype == dtype] for dtype in dtypes]
        self._saved = [[buffer.clone() for buffer in buffers] for buffers in self._live]

    def save(self) -> None:
        for saved, live in zip(self._saved, self._live, strict=True):
            torch._foreach_copy_(saved, live)

    def restore(self) -> None:
        for saved, live in zip(self._saved, self._live, strict=True):
            torch._foreach_copy_(live, saved)
