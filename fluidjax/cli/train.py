"""`fluidjax train`: train a training program, or fine-tune an inference model."""

from pathlib import Path
from typing import Annotated

import typer

import fluidjax
from fluidjax.cli import answers, options, output
from fluidjax.cli.display import Display
from fluidjax.cli.inputs import open_data
from fluidjax.cli.reading import with_reading_options
from fluidjax.errors import FeedError
from fluidjax.ir.passes import modes
from fluidjax.parallel import processes
from fluidjax.workflows import loading
from fluidjax.workflows.inputs.options import Reading
from fluidjax.workflows.training.data import BATCH_SIZE
from fluidjax.workflows.training.loop import Stopped, TrainingRun
from fluidjax.workflows.training.options import Layers, Loss, Optimizer
from fluidjax.workflows.training.sets import SPLIT

_CLASSES, _VALIDATION = "New classes", "Validation"
_START, _TUNING, _RUN = "Starting values", "Fine-tuning an inference model", "Length and saving"


@with_reading_options
def train(
    model: options.ModelPath,
    out: Annotated[
        Path,
        typer.Option("--output", "-o", help="The folder for the model, checkpoints and log."),
    ],
    files: options.LabelledFiles = None,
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
    label: options.Label = "label",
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
    new_head: Annotated[
        bool | None,
        typer.Option(
            help="Replace the last layer. By default for folders and tables of classes.",
            rich_help_panel=_CLASSES,
        ),
    ] = None,
    cut: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The variable that the new head takes. By default the old one's input.",
            rich_help_panel=_CLASSES,
        ),
    ] = None,
    layers: Annotated[
        Layers | None,
        typer.Option(help="What is trained. By default the head.", rich_help_panel=_CLASSES),
    ] = None,
    validation: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DATA",
            help="Data to measure the model on after each epoch. Repeatable.",
            rich_help_panel=_VALIDATION,
        ),
    ] = None,
    validation_split: Annotated[
        float | None,
        typer.Option(
            help=f"Hold out this fraction of the data. With a new head, {SPLIT} by default.",
            rich_help_panel=_VALIDATION,
        ),
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(min=1, help="By default 1, or more with a new head.", rich_help_panel=_RUN),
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
    *,
    reading: Reading,
) -> None:
    """Retrain a model on new classes, fine-tune it with a --loss, or run a training program."""
    found = loading.find(model)
    if not (files or inputs or desc):
        raise FeedError(
            "there is no data. Give a folder of classes, a CSV or a .npz file, "
            "or slot files and their --desc"
        )
    names = [*modes.input_names(found.program), label]
    how = names, reading, desc, batch_size, allow_pipe_command, allow_trailing_slots
    data = open_data(files, inputs, *how)
    held_out = open_data(validation, None, *how) if validation else None
    try:
        with Display(resume=resume) as display, output.ops_printing_aside():
            run = fluidjax.train(
                found, data, out, loss=loss, label=label, target=target, optimizer=optimizer,
                weight_decay=weight_decay, clip_norm=clip_norm, freeze=freeze or (),
                startup=startup, init=init, learning_rate=learning_rate, batch_size=batch_size,
                shuffle=shuffle, epochs=epochs, steps=steps, checkpoint_every=checkpoint_every,
                keep=keep, resume=resume, metrics=metrics or (), fetches=fetches or (), seed=seed,
                device=device, devices=devices, precision=precision, skip=skip or (),
                from_logits=from_logits, new_head=new_head, cut=cut, layers=layers,
                validation=held_out, validation_split=validation_split, on_start=display.start,
                on_step=display.update, on_read=display.show, on_validation=display.validated,
                **reading,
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
    paths |= {"best": run.best, "curves": run.curves}
    if as_json:
        facts = {"finished": finished, "steps": run.steps, "loss": run.loss}
        output.print_json({**facts, "validation": run.validation, **paths})
        return
    recent = "" if run.loss is None else f", with a recent loss of {run.loss:.4g}"
    output.say(f"{'Finished' if finished else 'Stopped'} at step {run.steps:,}{recent}.", "bold")
    if best := run.validation:
        count = output.counted(best["instances"], "held-out example")
        output.say(f"Epoch {best['epoch']} did best on {count}: {answers.scores(best)}.", "bold")
    output.print_table(["", ""], [row for row in paths.items() if row[1]])
    for note in run.notes if finished else ["To carry on, run the same command with --resume."]:
        output.say(note)
