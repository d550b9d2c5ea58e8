"""Training on several devices, and in the several processes of `fluidjax launch`."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any, BinaryIO

from fluidjax.errors import FluidError
from fluidjax.ir import Program
from fluidjax.parallel import processes
from fluidjax.parallel.devices import devices_of, request_cpu_devices
from fluidjax.runtime.places import device_of
from fluidjax.runtime.state import TrainState
from fluidjax.runtime.tiers import History
from fluidjax.spelling import option
from fluidjax.workflows.training.data import Data, Pass
from fluidjax.workflows.training.folder import Progress, RunFolder


def find_devices(count: int, device: Any) -> tuple[Any, ...]:
    """Join the job, and return this process's devices."""
    request_cpu_devices(count)
    processes.job()
    if count == 1:
        return (device_of(device),)
    if isinstance(device, str) and ":" in device:
        raise FluidError(f"{option('devices')} takes the first GPUs of CUDA_VISIBLE_DEVICES")
    return devices_of(["cpu"] * count if device_of(device).platform == "cpu" else count)


class InStep:
    """Each process's own data. One that runs out early has empty batches until the others do."""

    def __init__(self, data: Data) -> None:
        self._data = data
        self.count: int | None = None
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

    def start(self, history: History) -> tuple[Path | None, Progress]:
        checkpoint, progress = super().start(history)
        if len(set(steps := processes.gather(progress.step))) > 1:
            raise FluidError(
                f"the processes would resume from the steps {steps}: all must see one {self.path}"
            )
        return checkpoint, progress

    def _open_log(self) -> BinaryIO:
        return tempfile.TemporaryFile("a+b", 0) if processes.job().index else super()._open_log()

    def save(
        self, program: Program, state: TrainState, progress: Progress, history: History
    ) -> Path:
        if processes.job().index:
            return self.checkpoint_at(progress.step)
        return super().save(program, state, progress, history)
