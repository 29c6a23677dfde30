"""What happens between training steps: saving, stopping and evaluating."""

import logging
import signal
from collections.abc import Callable
from dataclasses import replace
from types import FrameType

from detectron2.engine import HookBase
from detectron2.utils import comm

from ..checkpoint import Checkpoint, write_checkpoint
from ..errors import Interrupted
from .run_folder import RunFolder

logger = logging.getLogger(__name__)


def _is_due(steps_done: int, period: int, max_iter: int) -> bool:
    return steps_done == max_iter or (period > 0 and steps_done % period == 0)


class Saver(HookBase):
    """Saves at each of `periods` and at the end, and before it stops for SIGTERM or Ctrl-C.

    Args:
        checkpoint: holds the moving average's own tensors, so it is always up to date.
    """

    def __init__(self, folder: RunFolder, checkpoint: Checkpoint, periods: list[int], max_to_keep: int | None) -> None:
        self.folder = folder
        self.checkpoint = checkpoint
        self.periods = periods
        self.max_to_keep = max_to_keep
        self._signal = int(signal.SIGTERM)

    def before_train(self) -> None:
        self._handlers = {number: signal.signal(number, self._on_signal) for number in (signal.SIGINT, signal.SIGTERM)}

    def after_step(self) -> None:
        trainer = self.trainer
        done = trainer.iter + 1
        due = any(_is_due(done, period, trainer.max_iter) for period in self.periods)
        if (due or trainer.stopping) and comm.is_main_process():
            checkpoint = replace(self.checkpoint, training=trainer.state_dict())
            path = self.folder.save(
                checkpoint, trainer.iter, final=done == trainer.max_iter, max_to_keep=self.max_to_keep
            )
            logger.info(f"Saved {path}")
        if trainer.stopping:
            comm.synchronize()
            logger.warning("Stopped. To continue, repeat the command with --resume.")
            raise Interrupted(128 + self._signal)

    def after_train(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.trainer.wants_to_stop = True
        self._signal = number
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)  # A second Ctrl-C does not wait.


class Evaluation(HookBase):
    """Evaluates every `period` steps and at the end. With `keep_best`, saves the weights with the highest AP."""

    def __init__(
        self,
        folder: RunFolder,
        checkpoint: Checkpoint,
        period: int,
        evaluate: Callable[[bool], dict[str, float]],
        keep_best: bool,
    ) -> None:
        self.folder = folder
        self.checkpoint = checkpoint
        self.period = period
        self.evaluate = evaluate
        self.keep_best = keep_best
        self.scores: dict[str, float] = {}

    def before_train(self) -> None:
        self._best = self.folder.best_ap() if comm.is_main_process() else 0.0
        if self.trainer.start_iter > 0:  # The run may have ended between saving and evaluating.
            self._evaluate_if_due(self.trainer.start_iter)

    def after_step(self) -> None:
        self._evaluate_if_due(self.trainer.iter + 1)

    def _evaluate_if_due(self, steps_done: int) -> None:
        if not _is_due(steps_done, self.period, self.trainer.max_iter):
            return
        self.scores = self.evaluate(steps_done == self.trainer.max_iter)
        scalars = {f"bbox/{name}": value for name, value in self.scores.items()}
        self.trainer.storage.put_scalars(**scalars, smoothing_hint=False)
        if self.keep_best and self.scores.get("AP", self._best) > self._best:
            self._best = self.scores["AP"]
            write_checkpoint(replace(self.checkpoint, scores=self.scores), self.folder.best)
            logger.info(f"Saved {self.folder.best}, with AP {self._best:.1f}")
        comm.synchronize()
