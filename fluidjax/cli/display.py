"""The progress of training, on standard error."""

import collections
import contextlib
import statistics
import time
from collections.abc import Iterator, Mapping
from typing import Any

from rich import progress

from fluidjax.cli import output

_STEPS_AVERAGED = 50
_SECONDS_BETWEEN_LINES = 10


class Display:
    """A bar on a terminal, and elsewhere a line now and then. Its figures are recent averages."""

    def __init__(self) -> None:
        self._recent = collections.deque[Mapping[str, Any]](maxlen=_STEPS_AVERAGED)
        self._shown_at = time.monotonic()
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=output.errors,
            disable=not output.errors.is_terminal,
            transient=True,
        )

    @contextlib.contextmanager
    def showing(self, done: int, total: int | None) -> Iterator[None]:
        self._task = self._bar.add_task("compiling", completed=done, total=total)
        with contextlib.nullcontext() if self._bar.disable else self._bar:
            yield

    def update(self, record: Mapping[str, Any]) -> None:
        self._recent.append(record)
        waited = time.monotonic() - self._shown_at
        if waited < (_SECONDS_BETWEEN_LINES if self._bar.disable else 0.1):
            return
        self._shown_at += waited
        line = self._describe(record)
        if self._bar.disable:
            output.remark(line)
        else:
            self._bar.update(self._task, completed=record["step"], description=line)

    @property
    def loss(self) -> float | None:
        return statistics.fmean(r["loss"] for r in self._recent) if self._recent else None

    def _describe(self, last: Mapping[str, Any]) -> str:
        # The median leaves out the steps that compiled.
        rate = statistics.median(r["instances"] / max(r["seconds"], 1e-6) for r in self._recent)
        metrics = (
            f"{output.plain(name)} {statistics.fmean(r['metrics'][name] for r in self._recent):.4g}"
            for name in last["metrics"]
        )
        where = f"epoch {last['epoch']}  step {last['step']:,}  loss {self.loss:.4g}"
        return "  ".join([where, *metrics, f"{rate:,.0f} instances/s"])
