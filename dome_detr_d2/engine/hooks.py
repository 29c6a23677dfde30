"""What happens between training steps: saving, stopping and evaluating."""

import logging
import signal
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from types import FrameType

from detectron2.engine import HookBase
from detectron2.utils import comm
from torch import Tensor

from ..checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from ..errors import Interrupted
from ..migrations import migrate_weights
from .launch import handling_stops
from .run_folder import RunFolder

logger = logging.getLogger(__name__)

_CALIBRATED = {"density_pass.threshold", "density_pass.size_head.tolerance"}


def _is_due(steps_done: int, period: int, max_iter: int) -> bool:
    return steps_done == max_iter or (period > 0 and steps_done % period == 0)


class Saver(HookBase):
    """Saves at each of `periods` and at the end, and before it stops for SIGTERM, Ctrl-C or a fault in the data.

    Args:
        checkpoint: holds the moving average's own tensors, so it is always up to date.
    """

    def __init__(self, folder: RunFolder, checkpoint: Checkpoint, periods: list[int], max_to_keep: int | None) -> None:
        self.folder = folder
        self.checkpoint = checkpoint
        self.periods = periods
        self.max_to_keep = max_to_keep
        self._signal, self._handling = int(signal.SIGTERM), ExitStack()

    def before_train(self) -> None:
        self._handling.enter_context(handling_stops(self._on_signal))

    def after_step(self) -> None:
        trainer = self.trainer
        if trainer.stopping or any(_is_due(trainer.iter + 1, period, trainer.max_iter) for period in self.periods):
            self.save(trainer.iter)
        if trainer.stopping:
            comm.synchronize()
            logger.warning("Stopped. To continue, repeat the command with --resume.")
            raise KeyboardInterrupt if self._signal == signal.SIGINT else Interrupted(128 + self._signal)

    def after_train(self) -> None:
        self._handling.close()
        if self.trainer.is_loading and self.trainer.iter > self.trainer.start_iter:
            self.save(self.trainer.iter - 1)  # The loader failed, so this step has changed nothing.

    def save(self, iteration: int) -> None:
        if comm.is_main_process():
            checkpoint = replace(self.checkpoint, training=self.trainer.state_dict() | {"iteration": iteration})
            final = iteration + 1 == self.trainer.max_iter
            logger.info(f"Saved {self.folder.save(checkpoint, iteration, final=final, max_to_keep=self.max_to_keep)}")

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.trainer.wants_to_stop = True
        self._signal = number
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)  # A second Ctrl-C does not wait.


class Evaluation(HookBase):
    """Evaluates every `period` steps and at the end. With `keep_best`, saves the weights with the highest AP.

    Args:
        best_is_stale: whether the best weights so far were scored on other images or labels.
    """

    def __init__(
        self,
        saver: Saver,
        period: int,
        evaluate: Callable[[bool], dict[str, float]],
        keep_best: bool,
        best_is_stale: bool = False,
    ) -> None:
        self.saver, self.folder, self.checkpoint = saver, saver.folder, saver.checkpoint
        self.period = period
        self.evaluate = evaluate
        self.keep_best = keep_best
        self.best_is_stale = best_is_stale
        self.scores: dict[str, float] = {}

    def before_train(self) -> None:
        if self.keep_best and self.best_is_stale and self.folder.best.exists():
            self._score_best_again()
        self._best = self.folder.best_ap() if comm.is_main_process() else 0.0
        if self.trainer.start_iter > 0:  # The run may have ended between saving and evaluating.
            self._evaluate_if_due(self.trainer.start_iter)

    def after_step(self) -> None:
        self._evaluate_if_due(self.trainer.iter + 1)

    def _score_best_again(self) -> None:
        logger.info(f"The validation data has changed, so {self.folder.best} is scored again.")
        best, live = read_checkpoint(self.folder.best), self.checkpoint.weights
        own = {key: tensor.clone() for key, tensor in live.items()}
        _copy_into(live, migrate_weights(best.weights, live))
        best.scores = self.evaluate(False)
        best.weights |= {key: live[key].clone() for key in best.weights.keys() & _CALIBRATED}
        _copy_into(live, own)
        if comm.is_main_process():
            write_checkpoint(best, self.folder.best)

    def _calibration(self) -> dict[str, float]:
        return {key: self.checkpoint.weights[key].item() for key in _CALIBRATED & self.checkpoint.weights.keys()}

    def _evaluate_if_due(self, steps_done: int) -> None:
        if not _is_due(steps_done, self.period, self.trainer.max_iter):
            return
        before = self._calibration()
        self.scores = self.evaluate(steps_done == self.trainer.max_iter)
        if self._calibration() != before:  # This step's checkpoint has been written already.
            self.saver.save(steps_done - 1)
        scalars = {f"bbox/{name}": value for name, value in self.scores.items()}
        self.trainer.storage.put_scalars(**scalars, smoothing_hint=False)
        if self.keep_best and self.scores.get("AP", self._best) > self._best:
            self._best = self.scores["AP"]
            write_checkpoint(replace(self.checkpoint, scores=self.scores), self.folder.best)
            logger.info(f"Saved {self.folder.best}, with AP {self._best:.1f}")
        comm.synchronize()


def _copy_into(live: dict[str, Tensor], weights: dict[str, Tensor]) -> None:
    for key in live.keys() & weights.keys():  # Only one of them may have a denoiser.
        live[key].copy_(weights[key])
