"""`fluidjax run`: a model's answers for some inputs."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import fluidjax
from fluidjax.cli import answers, options, output
from fluidjax.cli.display import Counter
from fluidjax.cli.inputs import open_data, parse_shapes, possible_paths
from fluidjax.cli.reading import with_reading_options
from fluidjax.errors import FeedError, FluidError
from fluidjax.formats.atomic import require_free
from fluidjax.formats.files import reporting
from fluidjax.runtime import detections
from fluidjax.samples import sample_feed
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of
from fluidjax.workflows.answers import files as record_files
from fluidjax.workflows.answers import outputs
from fluidjax.workflows.answers.readers import Record, Task
from fluidjax.workflows.inputs.options import Reading
from fluidjax.workflows.predict import RECORD_FILES, Predictions, predict, winners

_VALUES_SHOWN, _WINNERS_SHOWN = 100, 10
_ARRAY_FILES = (".npy", ".npz")


@with_reading_options
def run(
    path: options.ModelPath,
    files: options.DataFiles = None,
    inputs: options.Inputs = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A .csv or .jsonl of answers; or of outputs, a .npz or for one a .npy.",
        ),
    ] = None,
    draw: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Draw each image's boxes, mask or classes on it."),
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=1, help="How many classes to give. By default 5.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The score that a box must pass. By default 0.5.")
    ] = None,
    task: Annotated[
        Task | None, typer.Option(help="What the outputs are, if the model does not show it.")
    ] = None,
    skip_bad: Annotated[
        bool,
        typer.Option("--skip-bad", help="Mark an image or row that cannot be read, and go on."),
    ] = False,
    fetches: options.Fetches = None,
    random: Annotated[
        bool, typer.Option("--random", help="Generate the inputs that are not given.")
    ] = False,
    input_shapes: options.InputShapes = None,
    seed: options.Seed = 0,
    desc: options.Desc = None,
    allow_pipe_command: options.AllowPipeCommand = False,
    allow_trailing_slots: options.AllowTrailingSlots = False,
    batch_size: Annotated[
        int | None,
        typer.Option(min=1, help="Run this many instances at once."),
    ] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    force: options.Force = False,
    as_json: options.Json = False,
    *,
    reading: Reading,
) -> None:
    """Run a model on images, a table or arrays, and print or save its answers."""
    shapes = parse_shapes(input_shapes)
    model = fluidjax.load(path, fetches=fetches or None, device=device, precision=precision)
    given = [*(files or ()), *(inputs or ())]
    if out is not None:
        _check_destination(out, model.fetch_names, given)
        require_free(out.expanduser(), force=force)
    # An input that the chosen fetches do not need may still be given.
    names = model.program.feed_names or model.feed_names
    slots = desc, batch_size, allow_pipe_command, allow_trailing_slots
    data = open_data(files, inputs, names, reading, *slots)
    if isinstance(data, Mapping):
        data = _completed(model, data, shapes, seed, random=random)
    elif random or shapes:
        raise FeedError("these files give all the inputs, so none can be generated")
    asks_answers = bool(draw or top or threshold is not None or task or "labels" in reading)
    as_arrays = out.suffix in _ARRAY_FILES if out else not (asks_answers or isinstance(data, list))
    if as_arrays and asks_answers:
        raise FluidError(
            f"{out} holds the outputs as they are. For answers, write a .csv or .jsonl"
        )
    predictions = predict(
        model, data, task=Task.VALUES if as_arrays else task, top=top, threshold=threshold,
        batch_size=batch_size, skip_bad=skip_bad, **reading,
    )  # fmt: skip
    if not as_arrays:
        _answer(predictions, out, draw, force=force, as_json=as_json)
        return
    with Counter("running") as counter, output.ops_printing_aside():
        results = predictions.arrays(counter.show)
    if out is not None:
        require_free(out.expanduser(), force=force)  # the run may have been long
        outputs.save(out, results)
    if as_json:
        described = [_describe(name, value, out is None) for name, value in results.items()]
        output.print_json({"outputs": described, "file": out})
        return
    _print(results, out)
    for record in winners(model, results, _WINNERS_SHOWN) if out is None else ():
        output.say("".join(answers.lines(record)))


def _completed(
    model: fluidjax.Model,
    feed: Mapping[str, Any],
    shapes: Mapping[str, Any],
    seed: int,
    *,
    random: bool,
) -> dict[str, Any]:
    if random or shapes:
        # Many detectors take one image at a time, though they leave the batch open.
        size = 1 if detections.counters(model.program, model.fetch_names) else 2
        feed = sample_feed(
            model.program, model.feed_names, given=feed, shapes=shapes, batch_size=size, seed=seed
        )
    elif unfed := [name for name in model.feed_names if name not in feed]:
        wanted = " ".join(f"--input {name}=FILE" for name in unfed)
        raise FeedError(
            f"the model needs {wanted}, or images or a CSV file. To generate inputs, add --random"
        )
    return {name: feed[name] for name in model.feed_names}


def _answer(
    predictions: Predictions,
    out: Path | None,
    draw: Path | None,
    *,
    force: bool,
    as_json: bool,
) -> None:
    """Lines are held back until the last, so that a part never passes for the whole."""
    counter, skipped = Counter("running"), 0

    def note(record: Record) -> None:
        nonlocal skipped
        skipped += "error" in record
        counter.show(counter.done + 1, predictions.total)
        if out is None and as_json:
            record_files.write_json_lines([record], held)
        elif out is None:
            held.writelines(f"{output.escaped(line)}\n" for line in answers.lines(record))

    with tempfile.TemporaryFile("w+", encoding="utf-8") as held:
        with counter, output.ops_printing_aside(), reporting("write in", tempfile.gettempdir()):
            predictions.save(out, draw=draw, force=force, on_record=note)
            held.seek(0)
        shutil.copyfileobj(held, sys.stdout)
    if out is not None and as_json:
        output.print_json(
            {"inputs": counter.done, "skipped": skipped, "file": out, "pictures": draw}
        )
    elif out is not None:
        output.say(f"Wrote {out}, for {output.counted(counter.done, 'input')}")
    if draw is not None:
        output.remark(f"Drew {output.counted(counter.done - skipped, 'picture')} in {draw}")
    if skipped:
        output.remark(f"Skipped {skipped:,} of {output.counted(counter.done, 'input')}", "yellow")


def _check_destination(out: Path, fetches: list[str], given: list[str]) -> None:
    """Find out before the run, which may be long."""
    if out.suffix not in _ARRAY_FILES and out.suffix.lower() not in RECORD_FILES:
        raise FluidError(f"--output takes a .csv, a .jsonl, a .npz or a .npy file, not {out}")
    if out.suffix == ".npy" and len(set(fetches)) > 1:
        raise FluidError(f"{out} can hold one of {fetches}. Use a .npz, or choose with --fetch")
    paths = (path for spec in given for path in possible_paths(spec))
    if any(os.path.realpath(path) == os.path.realpath(out.expanduser()) for path in paths):
        raise FluidError(f"{out} is an input, which the outputs would replace")


def _describe(name: str, value: Any, with_values: bool) -> dict[str, Any]:
    rows, lod = np.asarray(values_of(value)), value.lod() if isinstance(value, Ragged) else []
    described = {"name": name, "dtype": rows.dtype.name, "shape": rows.shape, "lod": lod}
    return described | ({"values": rows} if with_values else {})


def _print(results: Mapping[str, Any], out: Path | None) -> None:
    for name, value in results.items():
        rows = np.asarray(values_of(value))
        facts = [f"{rows.dtype} {list(rows.shape)}"]
        if isinstance(value, Ragged):
            facts.append(output.counted(value.sizes[0], "sequence"))
        if rows.size > 1 and rows.dtype.kind in "iuf":
            facts.append(f"from {rows.min():.6g} to {rows.max():.6g}")
        output.console.print(output.plain(name, "bold"), ", ".join(facts), soft_wrap=True)
        if out is None:
            with np.printoptions(precision=5, threshold=_VALUES_SHOWN, linewidth=100):
                output.say(rows)
                for level, offsets in enumerate(getattr(value, "offsets", ())):
                    output.say(f"lod{level} {offsets}", "dim")
    if out is not None:
        output.say(f"Wrote {out}")
