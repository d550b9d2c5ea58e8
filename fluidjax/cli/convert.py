"""`fluidjax convert`: write a model in a format that needs no Paddle."""

import dataclasses
import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fluidjax.cli import options, output
from fluidjax.cli.differences import print_differences
from fluidjax.cli.inputs import parse_shapes, read_inputs
from fluidjax.ir.passes import modes
from fluidjax.workflows import loading

if TYPE_CHECKING:
    from fluidjax_converters import Conversion


class Format(enum.StrEnum):
    jax = "jax"
    onnx = "onnx"
    stablehlo = "stablehlo"
    safetensors = "safetensors"
    npz = "npz"
    fluid = "fluid"


class Layout(enum.StrEnum):
    separate = "separate"
    combined = "combined"
    pdmodel = "pdmodel"


def convert(
    model: options.ModelPath,
    to: Annotated[Format, typer.Option(help="The format to write.")],
    out: Annotated[
        Path, typer.Option("--output", "-o", help="A folder for jax and fluid; otherwise a file.")
    ],
    inputs: options.Inputs = None,
    input_shapes: options.InputShapes = None,
    feeds: Annotated[
        list[str] | None,
        typer.Option("--feed", metavar="NAME", help="A variable to start from. Repeatable."),
    ] = None,
    fetches: options.Fetches = None,
    weights: Annotated[
        Path | None,
        typer.Option(help="Weights in place of the model's: safetensors, npz or a checkpoint."),
    ] = None,
    startup: Annotated[
        Path | None, typer.Option(help="The startup program of a training program.")
    ] = None,
    layout: Annotated[Layout, typer.Option(help="For fluid: the files.")] = Layout.separate,
    mlir: Annotated[
        Path | None, typer.Option(help="For stablehlo: write its readable text here too.")
    ] = None,
    max_length: Annotated[
        int, typer.Option(min=1, help="For stablehlo: the most rows in a ragged sequence.")
    ] = 256,
    x64: Annotated[bool, typer.Option("--x64", help="For stablehlo: keep 64-bit types.")] = False,
    check: Annotated[bool, typer.Option(help="Run the output beside the source.")] = True,
    tolerance: options.Tolerance = 1e-4,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Convert a model, a training program or a checkpoint, and check the result."""
    import fluidjax_converters

    names = feeds or (modes.input_names(loading.find(model).program) if inputs else ())
    with output.ops_printing_aside():
        result = fluidjax_converters.convert(
            model,
            to.value,
            out,
            feeds=feeds or None,
            fetches=fetches or None,
            weights=weights,
            startup=startup,
            inputs=read_inputs(inputs, names),
            input_shapes=parse_shapes(input_shapes),
            check=check,
            tolerance=tolerance,
            force=force,
            layout=layout.value,
            mlir=mlir,
            max_length=max_length,
            x64=x64,
        )
    if as_json:
        output.print_json(dataclasses.asdict(result) | {"checked": check})
    else:
        print_conversion(result)


def print_conversion(result: "Conversion") -> None:
    size = output.format_bytes(sum(file.stat().st_size for file in result.files))
    output.say(f"Wrote {result.output} ({output.counted(len(result.files), 'file')}, {size})")
    for note in result.notes:
        output.say(note)
    if result.differences:
        print_differences(result.differences, "Checked against the source")
