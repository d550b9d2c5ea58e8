"""`fluidjax train`: train a training program, or fine-tune an inference model."""

from pathlib import Path
from typing import Annotated, Any

import typer

import fluidjax
from fluidjax.cli import options, output
from fluidjax.cli.display import Display
from fluidjax.cli.inputs import open_slots, read_inputs
from fluidjax.errors import FeedError
from fluidjax.ir.passes import modes
from fluidjax.parallel import processes
from fluidjax.workflows import loading
from fluidjax.workflows.training.data import BATCH_SIZE
from fluidjax.workflows.training.loop import Stopped, TrainingRun
from fluidjax.workflows.training.options import Loss, Optimizer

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
    allow_trailing_slots: options.AllowTrailingSlots = False,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help=f"By default the desc's, or {BATCH_SIZE}.")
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
    skip: Annotated[
        list[str] | None,
        typer.Option(
            help="Names to leave out of --init, as in `fc*`. Repeatable.", rich_help_panel=_START
        ),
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
    from_logits: Annotated[
        bool | None,
        typer.Option(
            help="Whether that variable is logits, or probabilities.", rich_help_panel=_TUNING
        ),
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
    found = loading.find(model)
    data: Any = open_slots(
        desc, files, inputs, batch_size, allow_pipe_command, allow_trailing_slots
    )
    if data is None:
        if not (files or inputs):
            raise FeedError("there is no data. Give a .npz file, or slot files and their --desc")
        wanted = [*modes.input_names(found.program), label]
        data = read_inputs([*(files or ()), *(inputs or ())], wanted)
    try:
        with Display(resume=resume) as display, output.ops_printing_aside():
            run = fluidjax.train(
                found, data, out, loss=loss, label=label, target=target, optimizer=optimizer,
                weight_decay=weight_decay, clip_norm=clip_norm, freeze=freeze or (),
                startup=startup, init=init, learning_rate=learning_rate, batch_size=batch_size,
                shuffle=shuffle, epochs=epochs, steps=steps, checkpoint_every=checkpoint_every,
                keep=keep, resume=resume, metrics=metrics or (), fetches=fetches or (), seed=seed,
                device=device, devices=devices, precision=precision, skip=skip or (),
                from_logits=from_logits, on_start=display.start, on_step=display.update,
            )  # fmt: skip
    except Stopped as stopped:
        _summarise(stopped.run, as_json)
        raise typer.Exit(128 + stopped.signal) from None
    _summarise(run, as_json)


def _summarise(run: TrainingRun, as_json: bool) -> None:
    if processes.job().index:
        return
    finished = run.model is not None
    paths = {"model": run.model, "checkpoint": run.checkpoint, "log": run.log}
    if as_json:
        output.print_json({"finished": finished, "steps": run.steps, "loss": run.loss, **paths})
        return
    recent = "" if run.loss is None else f", with a recent loss of {run.loss:.4g}"
    output.say(f"{'Finished' if finished else 'Stopped'} at step {run.steps:,}{recent}.", "bold")
    output.print_table(["", ""], [row for row in paths.items() if row[1]])
    for note in run.notes if finished else ["To carry on, run the same command with --resume."]:
        output.say(note)
