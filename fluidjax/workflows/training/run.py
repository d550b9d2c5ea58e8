"""`fluidjax.train`: a whole training run, which can be stopped and resumed."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from fluidjax.errors import FluidError
from fluidjax.formats.files import PathLike
from fluidjax.ir import Program
from fluidjax.ir.passes import modes
from fluidjax.parallel import processes
from fluidjax.runtime.model import Model
from fluidjax.spelling import option
from fluidjax.workflows import loading
from fluidjax.workflows.inputs.options import Reading, given
from fluidjax.workflows.loading import require_at_least
from fluidjax.workflows.training import parallel, sets
from fluidjax.workflows.training.data import first_batch, open_data
from fluidjax.workflows.training.folder import RunFolder
from fluidjax.workflows.training.loop import Trainer, TrainingRun
from fluidjax.workflows.training.options import FineTuneOptions, Layers
from fluidjax.workflows.training.stepper import Stepper
from fluidjax.workflows.training.task import make_task
from fluidjax.workflows.training.validation import Validation


def train(
    model: PathLike | loading.ProgramFiles,
    data: Any,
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
    new_head: bool | None = None,
    cut: str | None = None,
    layers: str | None = None,
    validation: Any = None,
    validation_split: float | None = None,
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
    on_read: Callable[[int, int | None], object] = lambda done, total: None,
    on_validation: Callable[[Mapping[str, Any]], object] = lambda result: None,
    **reading: Unpack[Reading],
) -> TrainingRun:
    """Train a saved training program, fine-tune an inference model, or give it new classes.

    The keywords are the options of `fluidjax train`, which docs/command-line.md and
    docs/retraining.md describe.

    Args:
        data: Arrays and `Ragged` values by name, a .npz of them, a feed of slot files, a folder
            with a folder of images for each class, or a CSV file.
        validation: More data, of any of those kinds, to measure the model on after each epoch.
        output: The folder for the checkpoints, the log and the trained model.
        on_start: Is given the run before its first step.
        on_step: Is given each line of the log.
        on_read: Is given how many examples the layers below a new head have read, and of how many.
        on_validation: Is given each result on the validation data.

    Raises:
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once a checkpoint has been saved.
    """
    require_at_least(1, batch_size=batch_size, epochs=epochs, steps=steps, keep=keep)
    require_at_least(1, checkpoint_every=checkpoint_every, devices=devices)
    require_at_least(0, learning_rate=learning_rate, weight_decay=weight_decay, clip_norm=clip_norm)
    freeze, metrics, fetches = map(loading.as_names, (freeze, metrics, fetches))
    seed, reading = seed % 2**32, given(reading)
    places, found = parallel.find_devices(devices, device), loading.find(model)
    decay, clip = weight_decay or None, clip_norm or None
    options = FineTuneOptions(
        loss, target, label, optimizer, decay, clip, freeze or (), from_logits
    )

    def load(program: Program, params: dict[str, Any]) -> Model:
        return Model(program, params, device=places[0], precision=precision)

    if new_head is False:
        _refuse("without a new head", cut=cut, layers=layers)
    new_head = True if cut or layers else new_head
    if processes.job().size == 1:
        RunFolder(output, {}, keep).check_free(resume)  # reading the data may take long
    chosen = sets.choose(
        found.program, options, data, validation, validation_split, new_head, seed, reading
    )
    retraining = None
    if chosen.new_head:
        from fluidjax.workflows.training.retraining import Retraining  # it imports the facade

        _refuse("with a new head", startup=startup, init=init, fetches=fetches)
        retraining = Retraining(found, options, chosen, cut, layers or Layers.HEAD, load, on_read)
        found, options, chosen = retraining.found, retraining.options, retraining.sets
        learning_rate = retraining.learning_rate if learning_rate is None else learning_rate
    names = [*modes.input_names(found.program), label]
    batches = open_data(chosen.training, names, batch_size, seed if shuffle else None)
    example = first_batch(batches)
    task = make_task(found, options, example, startup=startup, init=init, fetches=fetches)
    task = retraining.finish(task) if retraining else task
    if chosen.description:
        task = dataclasses.replace(
            task, companions={**task.companions, **chosen.description.to_files()}
        )
    folder_type = RunFolder
    if processes.job().size > 1:
        batches, folder_type = parallel.InStep(batches), parallel.SharedFolder
    if not (epochs or steps):
        epochs = retraining.epochs(batches.batches_per_epoch) if retraining else 1
    settings = {**task.settings, **batches.settings, "seed": seed, "shuffle": shuffle}
    validator = None
    if chosen.validation is not None:
        size = None if hasattr(chosen.validation, "batches") else batch_size
        held_out = open_data(chosen.validation, names, size, None, whole=True)
        validator = Validation(task, held_out, load)
        settings["validation_data_checksum"] = held_out.settings["data_checksum"]
    stepper, folder = Stepper(task, metrics, places, precision), folder_type(output, settings, keep)
    trainer = Trainer(
        task, batches, stepper, folder, seed, metrics, epochs, steps, validator, on_validation
    )
    with folder.claimed(resume=resume):
        trainer.start(learning_rate, loading.as_names(skip))
        on_start(trainer.summary())
        return trainer.train(checkpoint_every, on_step)


def _refuse(where: str, **options: Any) -> None:
    if unused := [name for name, value in options.items() if value]:
        raise FluidError(f"{option(unused[0])} has no use {where}")
