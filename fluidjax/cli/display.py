"""The progress of training, on standard error."""

import collections
import contextlib
import statistics
import time
from collections.abc import Mapping
from typing import Any

from rich import progress

from fluidjax.cli import output
from fluidjax.parallel import processes
from fluidjax.workflows.training.loop import STEPS_AVERAGED, TrainingRun

_SECONDS_BETWEEN_LINES = 10


class Display(contextlib.ExitStack):
    """A bar on a terminal, and elsewhere a line now and then. Its figures are recent averages."""

    def __init__(self, *, resume: bool = False) -> None:
        super().__init__()
        self._resume = resume
        self._recent = collections.deque[Mapping[str, Any]](maxlen=STEPS_AVERAGED)
        self._shown_at = time.monotonic()
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=output.errors,
            disable=not output.errors.is_terminal,
            transient=True,
        )

    def start(self, run: TrainingRun) -> None:
        self._is_silent = processes.job().index > 0
        if self._resume and not self._is_silent:
            output.remark(f"Resuming from {run.checkpoint or 'the start: no checkpoint yet'}")
        self._task = self._bar.add_task("compiling", completed=run.steps, total=run.total_steps)
        if not self._bar.disable:
            self.enter_context(self._bar)

    def update(self, record: Mapping[str, Any]) -> None:
        self._recent.append(record)
        waited = time.monotonic() - self._shown_at
        if self._is_silent or waited < (_SECONDS_BETWEEN_LINES if self._bar.disable else 0.1):
            return
        self._shown_at += waited
        line = self._describe(record)
        if self._bar.disable:
            output.remark(line)
        else:
            self._bar.update(self._task, completed=record["step"], description=line)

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
