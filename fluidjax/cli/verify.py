"""`fluidjax verify`: compare a model's every value with real Paddle's."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from fluidjax.cli import differences, options, output
from fluidjax.cli.inputs import parse_shapes, read_inputs
from fluidjax.ir.passes import modes
from fluidjax.workflows import loading


def verify(
    model: options.ModelPath,
    paddle_python: Annotated[
        Path, typer.Option(help="The Python interpreter of an environment that has Paddle.")
    ],
    inputs: options.Inputs = None,
    input_shapes: options.InputShapes = None,
    fetches: options.Fetches = None,
    tolerance: options.Tolerance = 1e-4,
    as_json: options.Json = False,
) -> None:
    """Run a model in your own Paddle too, and name the first op at which the results differ."""
    from fluidjax_converters import verification

    names = modes.input_names(loading.find(model).program) if inputs else ()
    with output.ops_printing_aside():
        result = verification.verify(
            model,
            paddle_python,
            fetches=fetches or None,
            inputs=read_inputs(inputs, names),
            input_shapes=parse_shapes(input_shapes),
            tolerance=tolerance,
        )
    if as_json:
        output.print_json(dataclasses.asdict(result) | {"passed": result.passed})
    else:
        title = f"Compared with Paddle {result.paddle_version}"
        differences.print_differences(result.fetches, title)
        differences.print_drawn(result.drawn)
        if result.divergence:
            differences.print_divergence(result.divergence)
        else:
            differences.print_agreement(result.compared, result.fetches)
        release = "{}.{}".format(*divmod(result.saved_version // 1000, 1000))
        if not (result.passed or result.paddle_version.startswith(f"{release}.")):
            output.say(
                f"fluidjax follows Paddle {release}, which saved the model. Some ops changed "
                "between releases, so compare with that one"
            )
    if not result.passed:
        raise typer.Exit(1)
