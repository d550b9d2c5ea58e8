"""`fluidjax evaluate`: how well a model does on labelled data."""

from typing import Annotated, Any

import typer

import fluidjax
from fluidjax.cli import answers, options, output
from fluidjax.cli.display import Counter
from fluidjax.cli.inputs import open_data
from fluidjax.cli.reading import with_reading_options
from fluidjax.workflows.inputs.options import Reading


@with_reading_options
def evaluate(
    path: options.ModelPath,
    files: options.LabelledFiles = None,
    inputs: options.Inputs = None,
    label: options.Label = "label",
    fetch: Annotated[
        str | None, typer.Option(metavar="NAME", help="The scores, if not the first output.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="classes|values", help="What the output is, if its width misleads."),
    ] = None,
    desc: options.Desc = None,
    allow_pipe_command: options.AllowPipeCommand = False,
    allow_trailing_slots: options.AllowTrailingSlots = False,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="Run this many instances at once.")
    ] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    as_json: options.Json = False,
    *,
    reading: Reading,
) -> None:
    """Measure a model's accuracy and AUC, or its errors, on labelled data."""
    model = fluidjax.load(path, fetches=fetch and [fetch], device=device, precision=precision)
    slots = desc, batch_size, allow_pipe_command, allow_trailing_slots
    data: Any = open_data(files, inputs, [*model.feed_names, label], reading, *slots)
    with Counter("evaluating") as counter, output.ops_printing_aside():
        report = fluidjax.evaluate(
            model, data, label=label, task=task, batch_size=batch_size, on_batch=counter.show,
            **reading,
        )  # fmt: skip
    if as_json:
        output.print_json(report)
    else:
        answers.print_evaluation(report)
