"""The progress of a command, on standard error."""

import collections
import contextlib
import math
import statistics
import time
from collections.abc import Mapping
from typing import Any

from rich import progress

from fluidjax.cli import answers, output
from fluidjax.parallel import processes
from fluidjax.workflows.training.loop import STEPS_AVERAGED, TrainingRun

_SECONDS_BETWEEN_LINES = 10


def _bar() -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=output.errors,
        disable=not output.errors.is_terminal,
        transient=True,
        redirect_stdout=False,
    )


class _Progress(contextlib.ExitStack):
    """A bar on a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        super().__init__()
        self._bar, self._shown_at = _bar(), time.monotonic()
        self._task: progress.TaskID | None = None

    def _begin(self, description: str, done: int, total: int | None) -> None:
        if self._task is not None:
            self._bar.remove_task(self._task)
        elif not self._bar.disable:
            self.enter_context(self._bar)
        self._task = self._bar.add_task(description, completed=done, total=total)

    def _is_due(self) -> bool:
        waited = time.monotonic() - self._shown_at
        if is_due := waited >= (_SECONDS_BETWEEN_LINES if self._bar.disable else 0.1):
            self._shown_at += waited
        return is_due and not processes.job().index

    def _show(self, line: str, done: int, **more: Any) -> None:
        if self._bar.disable or self._task is None:
            output.remark(line)
        else:
            self._bar.update(self._task, completed=done, description=line, **more)


class Counter(_Progress):
    """How many instances are done."""

    def __init__(self, verb: str) -> None:
        super().__init__()
        self._verb, self.done = verb, 0

    def show(self, done: int, total: int | None) -> None:
        self.done = done
        if self._task is None:
            self._begin(self._verb, done, total)
        if self._is_due():
            whole = f" of {total:,}" if total else ""
            self._show(f"{self._verb}: {done:,}{whole}", done, total=total)


class Display(Counter):
    """Training's steps, after any reading. Its figures are recent averages."""

    def __init__(self, *, resume: bool = False) -> None:
        super().__init__("reading the examples")
        self._resume, self._validated_at = resume, -math.inf
        self._recent = collections.deque[Mapping[str, Any]](maxlen=STEPS_AVERAGED)

    def start(self, run: TrainingRun) -> None:
        if self._resume and not processes.job().index:
            output.remark(f"Resuming from {run.checkpoint or 'the start: no checkpoint yet'}")
        self._begin("starting", run.steps, run.total_steps)

    def update(self, record: Mapping[str, Any]) -> None:
        self._recent.append(record)
        if self._is_due():
            self._show(self._describe(record), record["step"])

    def validated(self, result: Mapping[str, Any]) -> None:
        """Epochs of a head alone may be too quick to follow."""
        if time.monotonic() - self._validated_at > 1 and not processes.job().index:
            self._validated_at = time.monotonic()
            output.remark(f"epoch {result['epoch']}  validation: {answers.scores(result)}")

    def _describe(self, last: Mapping[str, Any]) -> str:
        # The median leaves out the steps that compiled.
        rate = statistics.median(r["instances"] / max(r["seconds"], 1e-6) for r in self._recent)
        metrics = (
            f"{output.plain(name)} {statistics.fmean(r['metrics'][name] for r in self._recent):.4g}"
            for name in last["metrics"]
        )
        loss = statistics.fmean(record["loss"] for record in self._recent)
        where = f"epoch {last['epoch']}  step {last['step']:,}  loss {loss:.4g}"
        return "  ".join([where, *metrics, f"{rate:,.0f} instances/s"])
