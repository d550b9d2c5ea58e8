"""Taking training steps, on one device or on several."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.ir import Graph
from fluidjax.parallel import processes
from fluidjax.parallel.executor import DataParallel
from fluidjax.runtime.executable import Executable
from fluidjax.runtime.options import Options
from fluidjax.runtime.scope import Scope
from fluidjax.runtime.tensor import to_user
from fluidjax.workflows.training.data import as_fed
from fluidjax.workflows.training.task import TrainingTask


class Stepper:
    """Runs a task's program on batches, each split among `devices` and the job's processes.

    Attributes:
        history: What rounding depends on, for a checkpoint to record.
    """

    def __init__(
        self,
        task: TrainingTask,
        metrics: Sequence[str],
        devices: tuple[Any, ...],
        precision: str | None,
    ) -> None:
        self._task, self._fetches, self._scope = task, [task.loss, *metrics], Scope()
        graph, options = Graph(task.program.global_block()), Options.resolve(precision)
        computation = Computation.of_step(graph, task.feed_names, self._fetches)
        self._executable = Executable(computation, devices[0], options, strict=True)
        if label := self._executable.feed_specs.get(task.label or ""):
            label.required_shape = label.shape  # any other would broadcast against the output
        self.history, self._parallel = self._executable.history, None
        if len(devices) * processes.job().size > 1:
            self._parallel = parallel = DataParallel(task.program, lambda: devices, task.loss)
            parallel.options, parallel.scope, parallel.history = options, self._scope, self.history

    @property
    def variables(self) -> dict[str, Any]:
        return self._scope.snapshot(self._scope.local_var_names())

    def set(self, variables: Mapping[str, Any]) -> None:
        for name, value in variables.items():
            self._scope.write(name, value)

    def step(self, batch: Mapping[str, Any], seed: int, number: int) -> list[float]:
        """Train on one batch, and return the mean of the loss and of each metric."""
        self._scope.seed(self._task.program, seed, number)
        if self._parallel is None:
            fetched = self._executable.run(self._scope, self._convert(batch))
            return [float(np.mean(to_user(value, return_numpy=True))) for value in fetched]
        means = []
        if batch:  # A process that has run out helps the others, at the barrier.
            feed = self._convert(batch)
            fetched = self._parallel.run(feed, self._fetches, self._scope, return_merged=False)
            means = np.transpose([[np.mean(x, dtype=float) for x in xs] for xs in fetched]).tolist()
        everyone = processes.barrier("the end of a step", means)
        averages: list[float] = np.mean([row for rows in everyone for row in rows], 0).tolist()
        return averages

    def _convert(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        task, feeds = self._task, list(self._executable.feed_specs)
        return self._executable.convert(as_fed(task.program, feeds, batch, task.label))
