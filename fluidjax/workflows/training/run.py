"""`fluidjax.train`: a whole training run, which can be stopped and resumed."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fluidjax.errors import FluidError
from fluidjax.formats.files import PathLike
from fluidjax.ir.passes import modes
from fluidjax.parallel import processes
from fluidjax.spelling import option
from fluidjax.workflows import loading
from fluidjax.workflows.training import parallel
from fluidjax.workflows.training.data import first_batch, open_data
from fluidjax.workflows.training.folder import RunFolder
from fluidjax.workflows.training.loop import Trainer, TrainingRun
from fluidjax.workflows.training.options import FineTuneOptions
from fluidjax.workflows.training.stepper import Stepper
from fluidjax.workflows.training.task import make_task

if TYPE_CHECKING:
    from fluidjax.data import DataFeed


def train(
    model: PathLike | loading.ProgramFiles,
    data: "Mapping[str, Any] | PathLike | DataFeed",
    output: PathLike,
    *,
    loss: str | None = None,
    label: str = "label",
    target: str | None = None,
    from_logits: bool | None = None,
    optimizer: str | None = None,
    weight_decay: float = 0,
    clip_norm: float = 0,
    freeze: Sequence[str] = (),
    startup: PathLike | None = None,
    init: PathLike | None = None,
    skip: Sequence[str] = (),
    learning_rate: float | None = None,
    batch_size: int | None = None,
    shuffle: bool = True,
    epochs: int | None = None,
    steps: int | None = None,
    checkpoint_every: int | None = None,
    keep: int = 2,
    resume: bool = False,
    metrics: Sequence[str] = (),
    fetches: Sequence[str] = (),
    seed: int = 0,
    device: Any = None,
    devices: int = 1,
    precision: str | None = None,
    on_start: Callable[[TrainingRun], object] = lambda run: None,
    on_step: Callable[[Mapping[str, Any]], object] = lambda record: None,
) -> TrainingRun:
    """Train a saved training program, or fine-tune a saved inference model with a `loss`.

    The keywords are the options of `fluidjax train`, which docs/command-line.md describes.

    Args:
        data: Arrays and `Ragged` values by name, a .npz of them, or a feed of slot files.
        output: The folder for the checkpoints, the log and the trained model.
        on_start: Is given the run before its first step.
        on_step: Is given each line of the log.

    Raises:
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once a checkpoint has been saved.
    """
    _at_least(1, batch_size=batch_size, epochs=epochs, steps=steps, keep=keep, devices=devices)
    _at_least(1, checkpoint_every=checkpoint_every)
    _at_least(0, learning_rate=learning_rate, weight_decay=weight_decay, clip_norm=clip_norm)
    freeze, metrics, fetches = map(loading.as_names, (freeze, metrics, fetches))
    seed %= 2**32
    places, found = parallel.find_devices(devices, device), loading.find(model)
    names = [*modes.input_names(found.program), label]
    batches = open_data(data, names, batch_size, seed if shuffle else None)
    decay, clip = weight_decay or None, clip_norm or None
    options = FineTuneOptions(
        loss, target, label, optimizer, decay, clip, freeze or (), from_logits
    )
    example = first_batch(batches)
    task = make_task(found, options, example, startup=startup, init=init, fetches=fetches)
    folder_type = RunFolder
    if processes.job().size > 1:
        batches, folder_type = parallel.InStep(batches), parallel.SharedFolder
    settings = {**task.settings, **batches.settings, "seed": seed, "shuffle": shuffle}
    stepper = Stepper(task, metrics, places, precision)
    folder, epochs = folder_type(output, settings, keep), epochs or (None if steps else 1)
    trainer = Trainer(task, batches, stepper, folder, seed, metrics, epochs, steps)
    with folder.claimed(resume=resume):
        trainer.start(learning_rate, loading.as_names(skip))
        on_start(trainer.summary())
        return trainer.train(checkpoint_every, on_step)


def _at_least(least: int, **given: float | None) -> None:
    for name, value in given.items():
        if value is not None and not value >= least:
            raise FluidError(f"{option(name)} must be at least {least}, not {value}")
