"""`fluidjax run`: a model's answers for some inputs."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import fluidjax
from fluidjax.cli import options, output
from fluidjax.cli.inputs import open_slots, parse_shapes, possible_paths, read_inputs
from fluidjax.errors import FeedError, FluidError
from fluidjax.formats.atomic import require_free
from fluidjax.samples import sample_feed
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of
from fluidjax.workflows import predict

_VALUES_SHOWN = 100


def run(
    path: options.ModelPath,
    files: options.DataFiles = None,
    inputs: options.Inputs = None,
    out: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .npz for all the outputs, or a .npy for one."),
    ] = None,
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
        typer.Option(min=1, help="Run this many instances at once, and join the results."),
    ] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Run a model, and print or save its outputs."""
    shapes = parse_shapes(input_shapes)
    model = fluidjax.load(path, fetches=fetches or None, device=device, precision=precision)
    given = [*(files or ()), *(inputs or ())]
    if out is not None:
        _check_destination(out, model.fetch_names, given)
        require_free(out.expanduser(), force=force)
    if slots := open_slots(
        desc, files, inputs, batch_size, allow_pipe_command, allow_trailing_slots
    ):
        if random or shapes:
            raise FeedError("slot files give all the inputs, so none can be generated")
        feeds = predict.slot_feeds(model, slots)
    else:
        # An input that the chosen fetches do not need may still be given.
        feed = read_inputs(given, model.program.feed_names or model.feed_names)
        if random or shapes:
            feed = sample_feed(
                model.program, model.feed_names, given=feed, shapes=shapes, seed=seed
            )
        elif unfed := [name for name in model.feed_names if name not in feed]:
            wanted = " ".join(f"--input {name}=FILE" for name in unfed)
            raise FeedError(f"the model needs {wanted}. To generate inputs, add --random")
        feeds = predict.in_batches({name: feed[name] for name in model.feed_names}, batch_size)
    with output.ops_printing_aside():
        results = predict.predict(model, feeds)
    if out is not None:
        require_free(out.expanduser(), force=force)  # the run may have been long
        predict.save(out, results)
    if as_json:
        described = [_describe(name, value, out is None) for name, value in results.items()]
        output.print_json({"outputs": described, "file": out})
    else:
        _print(results, out)


def _check_destination(out: Path, fetches: list[str], given: list[str]) -> None:
    """Find out before the run, which may be long."""
    if out.suffix not in (".npy", ".npz"):
        raise FluidError(f"--output takes a .npz or a .npy file, not {out}")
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
