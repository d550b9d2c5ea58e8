"""Training on several devices, and in the several processes of `fluidjax launch`."""

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fluidjax.bridge.random import KeySource
from fluidjax.errors import FluidError
from fluidjax.ir import Program
from fluidjax.parallel import processes
from fluidjax.parallel.devices import devices_of, request_cpu_devices
from fluidjax.parallel.executor import DataParallel
from fluidjax.runtime.options import Options
from fluidjax.runtime.places import device_of
from fluidjax.runtime.scope import Scope
from fluidjax.runtime.state import TrainState
from fluidjax.workflows.spelling import option
from fluidjax.workflows.training.data import Data, Pass
from fluidjax.workflows.training.folder import Progress, RunFolder
from fluidjax.workflows.training.stepper import Stepper
from fluidjax.workflows.training.task import TrainingTask


def find_devices(count: int, device: Any) -> tuple[Any, ...] | None:
    """Join the job and return this process's devices, or None if there is just one in all."""
    request_cpu_devices(count)
    if processes.job().size * count == 1:
        return None
    if count == 1:
        return (device_of(device),)
    if isinstance(device, str) and ":" in device:
        raise FluidError(f"{option('devices')} takes the first GPUs of CUDA_VISIBLE_DEVICES")
    return devices_of(["cpu"] * count if device_of(device).platform == "cpu" else count)


class InStep:
    """Each process's own data. One that runs out early has empty batches until the others do."""

    def __init__(self, data: Data) -> None:
        self._data = data
        settings, batches = zip(
            *processes.gather([data.settings, data.batches_per_epoch]), strict=True
        )
        self.batches_per_epoch: int | None = None if None in batches else max(batches)
        self.settings: dict[str, Any] = {
            "number_of_processes": len(settings),
            **{name: [theirs[name] for theirs in settings] for name in data.settings},
        }

    def epoch(self, number: int, start: Any = None) -> Pass:
        position = start and start[processes.job().index]
        with contextlib.closing(self._data.epoch(number, position)) as batches:
            while True:
                batch, position = next(batches, ({}, position))
                busy, positions = zip(*processes.gather([bool(batch), position]), strict=True)
                if not any(busy):
                    return
                yield batch, list(positions)


class SharedFolder(RunFolder):
    """The folder of a run with several processes. All read it, and only the first writes."""

    def start(self) -> tuple[Path | None, Progress]:
        checkpoint, progress = super().start()
        if len(set(steps := processes.gather(progress.step))) > 1:
            raise FluidError(
                f"the processes would resume from the steps {steps}: all must see one {self.path}"
            )
        return checkpoint, progress

    def _open_log(self) -> BinaryIO:
        return tempfile.TemporaryFile("a+b", 0) if processes.job().index else super()._open_log()

    def save(self, program: Program, state: TrainState, progress: Progress) -> Path:
        if processes.job().index:
            return self.checkpoint_at(progress.step)
        return super().save(program, state, progress)


class _Scope(Scope):
    """Draws the numbers of the step that it is told, so that a resumed run draws the same."""

    stream = KeySource(0, (0,))

    def next_keys(self, program: Program) -> KeySource:
        return self.stream


class ParallelStepper(Stepper):
    """Splits each batch among `devices`, and averages the gradients of all the processes."""

    def __init__(
        self,
        job: TrainingTask,
        metrics: Sequence[str],
        devices: tuple[Any, ...],
        precision: str | None,
    ) -> None:
        super().__init__(job, metrics, devices[0], precision)
        self._fetches = [job.loss, *metrics]
        self._parallel = DataParallel(job.program, lambda: devices, job.loss)
        self._parallel.options = Options.resolve(precision)
        self._parallel.scope = self._scope = _Scope()

    def set(self, variables: Mapping[str, Any]) -> None:
        for name, value in variables.items():
            self._scope.write(name, value)
        self._show_variables()

    def _show_variables(self) -> None:
        self.variables = {name: self._scope.read(name) for name in self._scope.local_var_names()}

    def step(self, batch: Mapping[str, Any], seed: int, number: int) -> list[float]:
        self._scope.stream, means = KeySource(seed % 2**32, (number,)), []
        try:
            if batch:
                feed = self._convert(batch)
                fetched = self._parallel.run(feed, self._fetches, self._scope, return_merged=False)
                means = np.transpose(
                    [[np.mean(x, dtype=float) for x in xs] for xs in fetched]
                ).tolist()
            everyone = processes.barrier("the end of a step", means)
        finally:
            self._show_variables()
        averages: list[float] = np.mean([row for rows in everyone for row in rows], 0).tolist()
        return averages
