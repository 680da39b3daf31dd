"""The training loop: schedule, validation, checkpoints and interruption."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import torch

from supermesh_core.errors import FileError, SuperMeshError, report_memory_errors
from supermesh_core.training.checkpoint import Checkpoint
from supermesh_core.training.history import HISTORY_COLUMNS, History
from supermesh_core.training.stages import TrainingPlan
from supermesh_core.training.trainer import DivergenceError, Trainer

_VALIDATION_COUNT, _MAX_VALIDATION_TIME_FRACTION = 30, 0.25


@dataclass(frozen=True)
class Monitor:
    """How a training run is observed.

    Attributes
    ----------
    progress
        Called after every step with the completed fraction and the best validation error.
    callback
        Called after every step with its "step", "train_loss" and "validation_error".
    checkpoint_interval
        In seconds of `clock`.
    """

    progress: Callable[[float, float], None] | None = None
    callback: Callable[[dict[str, float]], None] | None = None
    checkpoint_interval: float = 60.0
    clock: Callable[[], float] = time.perf_counter


class TrainingLoop:
    """Runs the trainers in lockstep, for `step_count` steps or until the time limit."""

    def __init__(
        self,
        plan: TrainingPlan,
        trainers: Sequence[Trainer],
        step_count: int | None,
        monitor: Monitor,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._stages, self._trainers, self._group = plan.stages, trainers, plan.process_group
        self._step_count, self._time_limit = step_count or np.inf, plan.options.seconds or np.inf
        self._monitor, self._checkpoint = monitor, None if self._group.rank else checkpoint
        self.history = History()
        # The time limit counts steps and validations, and not the preparation of a stage.
        self._timed_seconds = self._validation_seconds = 0.0
        self._pending_losses: list[list[torch.Tensor]] = []
        self._is_updating_weights = False

        state = self._checkpoint.load_state() if self._checkpoint else None
        if state := self._group.broadcast_object(state):
            self.history = History(**state["history"])
            self._timed_seconds, self._validation_seconds = state["timers"]
            for trainer, trainer_state in zip(trainers, state["trainers"], strict=True):
                trainer.restore_state(trainer_state)
        else:
            self._record_validation([trainer.initial_error for trainer in trainers])

    def run(self, stop_request: threading.Event) -> SuperMeshError | None:
        """Train to the end or until `stop_request` is set, and return the failure, if any.

        However the run ends, its last consistent state is saved in the checkpoint.
        """
        failure = None
        try:
            with report_memory_errors():
                self._run_steps(stop_request)
        except SuperMeshError as error:
            failure = error
        finally:
            if not (self._is_updating_weights or isinstance(failure, DivergenceError)):
                with suppress(SuperMeshError):  # the model file is smaller, and may still fit
                    self._save_checkpoint()
        self.history.interrupted = self.history.stages_ended < len(self._stages)
        if self.history.interrupted and not failure:
            self._validate_weights()
        return failure

    @property
    def _completed_fraction(self) -> float:
        fractions = self.history.steps / self._step_count, self._timed_seconds / self._time_limit
        return min(max(fractions), 1)

    def _run_steps(self, stop_request: threading.Event) -> None:
        history, monitor, broadcast = self.history, self._monitor, self._group.broadcast_object
        start_time, saved_seconds = monitor.clock() - history.seconds, history.seconds
        self._end_completed_stages()
        while self._completed_fraction < 1 and not broadcast(stop_request.is_set()):
            validation_error = self._run_step()
            self._end_completed_stages()
            history.seconds = broadcast(monitor.clock() - start_time)
            if history.seconds > saved_seconds + monitor.checkpoint_interval:
                saved_seconds = history.seconds
                self._save_checkpoint()
            if monitor.callback:
                row = history.steps, history.train_losses[-1], validation_error
                monitor.callback(dict(zip(HISTORY_COLUMNS, row, strict=True)))
            if monitor.progress:
                errors = [trainer.best.error for trainer in self._trainers]
                monitor.progress(self._completed_fraction, sum(errors) / len(errors))
        self._collect_losses()

    def _run_step(self) -> float:
        """Run one step; return the validation error if a validation was due, and else NaN."""
        history, clock, broadcast = self.history, self._monitor.clock, self._group.broadcast_object
        stage, previous_fraction = self._stages[history.stages_ended], self._completed_fraction
        stage_fraction = max(previous_fraction - stage.start, 0) / (stage.end - stage.start)
        for trainer in self._trainers:
            trainer.prepare_stage(history.steps, stage_fraction)

        start_time, self._is_updating_weights = clock(), True
        losses = [trainer.run_step(history.steps, stage_fraction) for trainer in self._trainers]
        self._pending_losses.append(losses)
        history.steps, self._is_updating_weights = history.steps + 1, False
        if self._monitor.callback or self._time_limit < np.inf:
            self._collect_losses()  # waits for the GPU, which otherwise runs behind the host
        self._timed_seconds += broadcast(clock() - start_time)

        is_due = int(self._completed_fraction * _VALIDATION_COUNT) > int(
            previous_fraction * _VALIDATION_COUNT
        )
        # On large meshes, validation could otherwise take most of a short time limit.
        is_too_slow = self._time_limit < np.inf and (
            self._validation_seconds > _MAX_VALIDATION_TIME_FRACTION * self._timed_seconds
        )
        if not is_due or is_too_slow:
            return np.nan
        start_time = clock()
        error = self._validate_weights()
        seconds = broadcast(clock() - start_time)
        self._timed_seconds += seconds
        self._validation_seconds += seconds
        return error

    def _end_completed_stages(self) -> None:
        for stage in self._stages[self.history.stages_ended :]:
            if self._completed_fraction >= stage.end:
                self._collect_losses()
                self._is_updating_weights = True
                for trainer in self._trainers:
                    trainer.end_stage()
                self.history.stages_ended += 1
                self._is_updating_weights = False

    def _validate_weights(self) -> float:
        self._collect_losses()
        return self._record_validation([trainer.validate_weights() for trainer in self._trainers])

    def _record_validation(self, errors: Sequence[float]) -> float:
        error = float(np.mean(errors))
        if not np.isfinite(error):
            return np.nan
        self.history.curve.append((self.history.steps, error))
        return error

    def _collect_losses(self) -> None:
        """Copy the pending losses to the host, in one transfer, and check that they are finite."""
        if not self._pending_losses:
            return
        tensors = [loss for losses in self._pending_losses for loss in losses]
        totals = torch.stack(tensors).view(-1, len(self._trainers)).sum(1).tolist()
        self._pending_losses = []
        for loss in self._group.broadcast_object(totals):
            if not np.isfinite(loss):
                step = len(self.history.train_losses) + 1
                raise DivergenceError(f"the loss at step {step:,} is {loss}")
            self.history.train_losses.append(float(f"{loss:.4g}"))  # keeps the model file small

    def _save_checkpoint(self) -> None:
        self._collect_losses()
        failure = None
        if self._checkpoint:
            state = {
                "history": vars(self.history),
                "timers": (self._timed_seconds, self._validation_seconds),
                "trainers": [trainer.export_state() for trainer in self._trainers],
            }
            try:
                self._checkpoint.save_state(state)
            except FileError as error:
                failure = error
        if failure := self._group.broadcast_object(failure):
            raise failure


@contextmanager
def defer_stop_signals() -> Iterator[threading.Event]:
    """Yield an event that SIGINT or SIGTERM sets. A second signal gets its usual handler."""
    stop_request = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    handlers = {number: signal.getsignal(number) for number in numbers}

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def request_stop(*_: object) -> None:
        stop_request.set()
        restore_handlers()

    for number in numbers:
        signal.signal(number, request_stop)
    try:
        yield stop_request
    finally:
        restore_handlers()
