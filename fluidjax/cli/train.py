"""`fluidjax train`: train a training program, or fine-tune an inference model."""

from pathlib import Path
from typing import Annotated

import typer

from fluidjax.cli import options, output
from fluidjax.cli.display import Display
from fluidjax.cli.inputs import open_slots, read_inputs
from fluidjax.errors import FeedError
from fluidjax.parallel import processes
from fluidjax.workflows import loading
from fluidjax.workflows.training import data as sources
from fluidjax.workflows.training import parallel
from fluidjax.workflows.training.folder import RunFolder
from fluidjax.workflows.training.job import make_job
from fluidjax.workflows.training.loop import Schedule, Trainer
from fluidjax.workflows.training.options import FineTuneOptions, Loss, Optimizer
from fluidjax.workflows.training.stepper import Stepper

_BATCH_SIZE = 32
_START, _TUNING, _RUN = "Starting values", "Fine-tuning an inference model", "Length and saving"


def train(
    model: options.ModelPath,
    out: Annotated[
        Path,
        typer.Option("--output", "-o", help="The folder for the model, checkpoints and log."),
    ],
    files: options.DataFiles = None,
    inputs: options.Inputs = None,
    desc: options.Desc = None,
    allow_pipe_command: options.AllowPipeCommand = False,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help=f"By default the desc's, or {_BATCH_SIZE}.")
    ] = None,
    shuffle: Annotated[bool, typer.Option(help="Shuffle the data for each epoch.")] = True,
    learning_rate: Annotated[
        float | None, typer.Option(min=0, help="By default the program's own, or 0.001.")
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option("--metric", metavar="NAME", help="A variable to log too. Repeatable."),
    ] = None,
    fetches: Annotated[
        list[str] | None,
        typer.Option("--fetch", metavar="NAME", help="An output of the saved model. Repeatable."),
    ] = None,
    startup: Annotated[
        Path | None, typer.Option(help="The startup program.", rich_help_panel=_START)
    ] = None,
    init: Annotated[
        Path | None, typer.Option(help="A checkpoint to take values from.", rich_help_panel=_START)
    ] = None,
    loss: Annotated[
        str | None,
        typer.Option(help=f"{', '.join(Loss)}, or a variable's name.", rich_help_panel=_TUNING),
    ] = None,
    label: Annotated[
        str, typer.Option(help="The name of the labels in the data.", rich_help_panel=_TUNING)
    ] = "label",
    target: Annotated[
        str | None,
        typer.Option(help="The variable to compare with the labels.", rich_help_panel=_TUNING),
    ] = None,
    optimizer: Annotated[
        Optimizer | None, typer.Option(help="By default adam.", rich_help_panel=_TUNING)
    ] = None,
    weight_decay: Annotated[
        float, typer.Option(min=0, help="The L2 coefficient.", rich_help_panel=_TUNING)
    ] = 0,
    clip_norm: Annotated[
        float,
        typer.Option(min=0, help="Clip gradients to this global norm.", rich_help_panel=_TUNING),
    ] = 0,
    freeze: Annotated[
        list[str] | None,
        typer.Option(
            help="Parameters to keep, as in `conv*`. Repeatable.", rich_help_panel=_TUNING
        ),
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(min=1, help="By default 1, unless there are --steps.", rich_help_panel=_RUN),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Stop at this step.", rich_help_panel=_RUN)
    ] = None,
    checkpoint_every: Annotated[
        int | None,
        typer.Option(min=1, help="In steps. By default every 5 minutes.", rich_help_panel=_RUN),
    ] = None,
    keep: Annotated[
        int, typer.Option(min=1, help="How many checkpoints to keep.", rich_help_panel=_RUN)
    ] = 2,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Carry on from the last checkpoint.", rich_help_panel=_RUN),
    ] = False,
    seed: options.Seed = 0,
    device: options.Device = None,
    devices: Annotated[
        int, typer.Option(min=1, help="Split each batch among this many GPUs, or virtual CPUs.")
    ] = 1,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Train a training program, or fine-tune an inference model with a --loss."""
    several = parallel.find_devices(devices, device)
    found = loading.find(model)
    order = seed if shuffle else None
    data: sources.Data
    if feed := open_slots(desc, files, inputs, batch_size, allow_pipe_command):
        feed.files = parallel.own_files(feed.files)
        data = sources.Slots(feed, order)
    elif files or inputs:
        wanted = [*loading.input_names(found.program), label]
        values = read_inputs([*(files or ()), *(inputs or ())], wanted)
        data = sources.Arrays(parallel.own_instances(values), batch_size or _BATCH_SIZE, order)
    else:
        raise FeedError("there is no data. Give a .npz file, or slot files and their --desc")

    decay, clip = weight_decay or None, clip_norm or None
    recipe = FineTuneOptions(loss, target, label, optimizer, decay, clip, freeze or ())
    example = sources.first_batch(data)
    job = make_job(found, recipe, example, startup=startup, init=init, fetches=fetches)
    folder_type = RunFolder
    if processes.job().size > 1:
        data, folder_type = parallel.InStep(data), parallel.SharedFolder
    settings = {**job.settings, **data.settings, "seed": seed, "shuffle": shuffle}
    stepper: Stepper
    if several:
        stepper = parallel.ParallelStepper(job, metrics or (), several, precision)
    else:
        stepper = Stepper(job, metrics or (), device, precision)
    trainer = Trainer(job, data, stepper, folder_type(out, settings, keep), seed, metrics or ())
    trainer.start(resume=resume, learning_rate=learning_rate)
    is_first = processes.job().index == 0
    if resume and is_first:
        output.remark(f"Resuming from {trainer.checkpoint or 'the start: no checkpoint yet'}")

    schedule = Schedule(epochs or (None if steps else 1), steps, checkpoint_every)
    display = Display()
    last_step = schedule.total(data.batches_per_epoch)
    with display.showing(trainer.progress.step, last_step), output.ops_printing_aside():
        stopped_by = trainer.train(schedule, display.update if is_first else lambda _: None)
    if is_first:
        _summarise(trainer, display.loss, finished=stopped_by is None, as_json=as_json)
    if stopped_by:
        raise typer.Exit(128 + stopped_by)


def _summarise(trainer: Trainer, loss: float | None, *, finished: bool, as_json: bool) -> None:
    step, folder = trainer.progress.step, trainer.folder
    paths = {"model": folder.model if finished else None, "checkpoint": trainer.checkpoint}
    paths |= {"log": folder.log}
    if as_json:
        output.print_json({"finished": finished, "steps": step, "loss": loss, **paths})
        return
    recent = "" if loss is None else f", with a recent loss of {loss:.4g}"
    output.say(f"{'Finished' if finished else 'Stopped'} at step {step:,}{recent}.", "bold")
    output.print_table(["", ""], [row for row in paths.items() if row[1]])
    if not finished:
        output.say("To carry on, run the same command with --resume.")
    elif trainer.job.model.fetch_names == [trainer.job.loss]:
        output.say("The model's output is the loss. Choose others with --fetch, here or later.")
