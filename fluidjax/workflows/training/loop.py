"""The training loop: steps, the log, checkpoints, and the ways of stopping."""

import collections
import contextlib
import dataclasses
import itertools
import math
import signal
import statistics
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fluidjax.errors import FluidError
from fluidjax.parallel import processes
from fluidjax.runtime.state import TrainState
from fluidjax.spelling import option
from fluidjax.values.arrays import is_inexact
from fluidjax.values.instances import size_of
from fluidjax.workflows.training.data import Batch, Data
from fluidjax.workflows.training.folder import Progress, RunFolder, check_whole
from fluidjax.workflows.training.options import Layers
from fluidjax.workflows.training.stepper import Stepper
from fluidjax.workflows.training.task import TrainingTask
from fluidjax.workflows.training.validation import Validation, best_of

STEPS_AVERAGED = 50
_SECONDS_BETWEEN_CHECKPOINTS = 300
_GOOD_ENOUGH = 0.95


class DivergedError(FluidError):
    """The loss or a variable is no longer finite."""


@dataclasses.dataclass(frozen=True)
class TrainingRun:
    """Where a run stands.

    Attributes:
        steps: How many have been taken since its very start.
        total_steps: How many there will be, if that is known.
        loss: The mean over the last 50 steps of this call.
        model: The folder of the trained model, once the run has finished.
        notes: What the model's user should know, a sentence each.
        validation: The best result on the validation data, whose weights the model has.
        best: The checkpoint of that result.
        curves: The picture of the loss, the accuracy and the AUC.
    """

    steps: int
    total_steps: int | None
    loss: float | None
    model: Path | None
    checkpoint: Path | None
    log: Path
    notes: Sequence[str]
    validation: Mapping[str, Any] | None = None
    best: Path | None = None
    curves: Path | None = None


class Stopped(KeyboardInterrupt):
    """A signal has ended a run at a checkpoint."""

    def __init__(self, signal: int, run: TrainingRun) -> None:
        super().__init__(f"stopped at step {run.steps}. Carry on with {option('resume', True)}")
        self.signal, self.run = signal, run


@dataclasses.dataclass
class Trainer:
    """One run, new or resumed: `start`, then `train`. `epochs` and `steps` count from its start."""

    task: TrainingTask
    data: Data
    stepper: Stepper
    folder: RunFolder
    seed: int
    metrics: Sequence[str]
    epochs: int | None
    steps: int | None
    validation: Validation | None = None
    on_validation: Callable[[Mapping[str, Any]], object] = lambda result: None

    def start(self, learning_rate: float | None, skip: Sequence[str]) -> None:
        self.checkpoint, self.progress = self.folder.start(self.stepper.history)
        if self.checkpoint:
            check_whole(self.checkpoint, self.task.program)
        sources = [self.checkpoint] if self.checkpoint else list(self.task.sources)
        skip = () if self.checkpoint else skip
        rates = [] if learning_rate is None else [self.task.learning_rates(learning_rate)]
        self.stepper.set(self.task.variables([*sources, *rates], self.seed, skip))
        self._never_finite = set(_not_finite(self.stepper.variables))  # masks and running minima
        self._saved_step, self._saved_at = self.progress.step, time.monotonic()
        self._losses = collections.deque[float](maxlen=STEPS_AVERAGED)
        self.folder.rewind_log()

    def summary(self, model: Path | None = None) -> TrainingRun:
        by_epochs = (self.epochs or 0) * (self.data.batches_per_epoch or 0)
        total = min(filter(None, [self.steps, by_epochs]), default=None)
        loss = statistics.fmean(self._losses) if self._losses else None
        folder, notes = self.folder, self.task.notes
        run = TrainingRun(
            self.progress.step, total, loss, model, self.checkpoint, folder.log, notes
        )
        if not (best := best_of(folder.validations)):
            return run
        curves = folder.curves if folder.curves.exists() else None
        if self.task.settings.get("layers") == Layers.HEAD and best["accuracy"] < _GOOD_ENOUGH:
            notes = [f"Only the new head was trained. {option('layers', 'all')} may do better."]
        return dataclasses.replace(
            run, notes=notes, validation=best, best=folder.best, curves=curves
        )

    def train(
        self, checkpoint_every: int | None, report: Callable[[Mapping[str, Any]], object]
    ) -> TrainingRun:
        """Train and save the model, giving `report` each line of the log."""
        remaining = None if self.steps is None else max(self.steps - self.progress.step, 0)
        with (
            _deferred_signals() as signals,
            contextlib.closing(self._batches()) as batches,
            self._keeping_progress(),
        ):
            for epoch, batch, position in itertools.islice(batches, remaining):
                if epoch != self.progress.epoch:
                    self._validate()
                record = self._step(epoch, batch, position)
                self._losses.append(record["loss"])
                self.folder.write_log(record)
                report(record)
                # A signal to one process of a job stops them all.
                if stopping := max(processes.gather(list(signals))):
                    signals.append(signal.Signals(stopping[0]))
                    break
                if self._is_due(checkpoint_every):
                    self._save()
            if not signals:
                self._validate()
            self._save()
            self._write_validations(with_curves=True)
            if signals:
                raise Stopped(signals[0], self.summary())
            if processes.job().index == 0:
                self.task.save_model(self.folder.model, self._best_variables())
        return self.summary(self.folder.model)

    def _validate(self) -> None:
        results, step = self.folder.validations, self.progress.step
        if self.validation is None or not step or (results and results[-1]["step"] == step):
            return
        measured = self.validation.measure(self.stepper.variables)
        results.append(result := {"step": step, "epoch": self.progress.epoch + 1, **measured})
        self._saved_step = -1  # a checkpoint of this step lacks the result
        if best_of(results) is result:
            self._save()
        self._write_validations(with_curves=False)
        self.on_validation(result)

    def _write_validations(self, *, with_curves: bool) -> None:
        if self.folder.validations and processes.job().index == 0:
            self.folder.write_validations(with_curves=with_curves)

    def _best_variables(self) -> Mapping[str, Any]:
        if (best := self.folder.best) is None or best == self.checkpoint:
            return self.stepper.variables
        check_whole(best, self.task.program)
        return self.task.variables([best], self.seed, ())

    def _batches(self) -> Generator[tuple[int, Batch, Any], None, None]:
        epoch, start = self.progress.epoch, self.progress.position
        while self.epochs is None or epoch < self.epochs:
            with contextlib.closing(self.data.epoch(epoch, start)) as batches:
                yield from ((epoch, batch, position) for batch, position in batches)
            epoch, start = epoch + 1, None

    def _step(self, epoch: int, batch: Batch, position: Any) -> dict[str, Any]:
        started, step = time.perf_counter(), self.progress.step + 1
        try:
            loss, *metrics = self.stepper.step(batch, self.seed, step - 1)
        except FluidError as error:
            error.args = (f"step {step}: {error}",)
            raise
        if not math.isfinite(loss):
            causes = (f"The data holds such values in {name!r}" for name in _not_finite(batch))
            cause = next(causes, f"A lower {option('learning_rate')} may help")
            raise DivergedError(f"the loss is {loss} at step {step}. {cause}")
        self.progress = Progress(step, epoch, position)
        return {
            "step": step,
            "epoch": epoch + 1,
            "loss": loss,
            "metrics": dict(zip(self.metrics, metrics, strict=True)),
            "instances": sum(processes.gather(size_of(next(iter(batch.values()), ())) or 0)),
            "seconds": round(time.perf_counter() - started, 6),
        }

    def _is_due(self, every: int | None) -> bool:
        if every is not None:
            return self.progress.step % every == 0
        return time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS

    def _save(self) -> None:
        step, variables = self.progress.step, self.stepper.variables
        if step == self._saved_step:
            return
        # The loss of a step comes before its update, so a finite one proves nothing.
        if broken := [name for name in _not_finite(variables) if name not in self._never_finite]:
            raise DivergedError(f"{broken[0]!r} is not finite after step {step}")
        numbers: Any = np.array([self.seed, step], np.uint32)
        state = TrainState(variables, *numbers)
        program, history = self.task.program, self.stepper.history
        self.checkpoint = self.folder.save(program, state, self.progress, history)
        self._saved_step, self._saved_at = step, time.monotonic()

    @contextlib.contextmanager
    def _keeping_progress(self) -> Iterator[None]:
        """Bad data leaves the state as it was, so the steps before it can be saved."""
        try:
            yield
        except FluidError as error:
            if not isinstance(error, DivergedError | processes.BrokenJobError):
                with contextlib.suppress(FluidError):
                    self._save()
            if self.checkpoint:
                error.args = (f"{error}\nThe last good checkpoint is {self.checkpoint}",)
            raise


def _not_finite(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        floats = (np.asarray(leaf) for leaf in jax.tree.leaves(value) if is_inexact(leaf))
        if not all(np.isfinite(leaf).all() for leaf in floats):
            yield name


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[signal.Signals]]:
    """Note the first Ctrl-C or SIGTERM for the loop to act on. A second acts as usual."""
    received: list[signal.Signals] = []
    earlier: dict[signal.Signals, Any] = {}

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        received.append(signal.Signals(number))
        restore()

    if threading.current_thread() is threading.main_thread():
        earlier |= {stop: signal.signal(stop, note) for stop in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        restore()
