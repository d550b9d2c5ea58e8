"""`fluidjax inspect`: what a saved program holds, and whether and how it runs."""

from pathlib import Path
from typing import Annotated

import typer

import fluidjax
from fluidjax.cli import options, output
from fluidjax.cli.inputs import parse_shapes, read_inputs
from fluidjax.errors import FormatError
from fluidjax.ir.passes import modes
from fluidjax.workflows import loading
from fluidjax.workflows.report import Report

_LAST_VARIABLES = 6


def inspect(
    path: options.ModelPath,
    inputs: options.Inputs = None,
    input_shapes: options.InputShapes = None,
    fetches: options.Fetches = None,
    run: Annotated[
        bool, typer.Option(help="Run the model once, to find every cut between its segments.")
    ] = True,
    parameters: Annotated[bool, typer.Option("--parameters", help="List each parameter.")] = False,
    variables: Annotated[
        bool, typer.Option("--variables", help="List each variable that it can be cut at.")
    ] = False,
    graph: Annotated[
        Path | None,
        typer.Option(help="Draw the ops into a .dot file, or with Graphviz a .svg, .png or .pdf."),
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs, parameters and ops, and what keeps it from running."""
    shapes, found = parse_shapes(input_shapes), loading.find(path)
    given = read_inputs(inputs, modes.input_names(found.program))
    with output.ops_printing_aside():
        report = fluidjax.inspect(
            found,
            fetches=fetches or (),
            inputs=given,
            input_shapes=shapes,
            run=run,
            graph=graph,
            force=force,
        )
    if graph is not None:
        output.remark(f"Wrote {graph}")
    if as_json:
        output.print_json(report)
    else:
        _print_contents(report, parameters)
        _print_cuts(report, variables)
        _print_support(report)
    if found.problem and found.program.fetch_names and report["kind"] == "inference":
        raise FormatError(found.problem)


def _print_contents(report: Report, each_parameter: bool) -> None:
    parameters = report["parameters"]
    values, size = (sum(parameter[key] for parameter in parameters) for key in ("size", "bytes"))
    amounts = output.counted(len(parameters), "tensor"), output.counted(values, "value")
    rows = [
        ("kind", f"{report['kind']} program of {output.counted(report['blocks'], 'block')}"),
        ("Paddle", report["paddle_version"]),
        ("layout", report["layout"]),
        ("parameters", ", ".join([*amounts, output.format_bytes(size)])),
    ]
    output.print_table(["", ""], rows, report["source"])
    for key in ("feeds", "fetches", "parameters") if each_parameter else ("feeds", "fetches"):
        if variables := [_variable_row(variable) for variable in report[key]]:
            output.print_table([""] * 4, variables, f"\n{key.title()}")
    counts = report["ops"]
    title = (
        f"\n{output.counted(sum(counts.values()), 'op')} of {output.counted(len(counts), 'type')}"
    )
    output.print_table([""], [[", ".join(f"{n} {type}" for type, n in counts.items())]], title)


def _print_cuts(report: Report, each: bool) -> None:
    variables, usual = report["variables"], report["head_input"]
    rows = [
        [*_variable_row(x), f"from {x['op']}", "a new head goes here" * (x["name"] == usual)]
        for at, x in enumerate(variables, 1)
        if each or x["name"] == usual or at > len(variables) - _LAST_VARIABLES
    ]
    if rows:
        rest = f" (--variables lists all {len(variables):,})" * (len(rows) < len(variables))
        output.print_table([""] * 6, rows, f"\nVariables to --cut or --fetch{rest}")


def _variable_row(variable: Report) -> list[object]:
    lod = f"LoD level {variable['lod_level']}" if variable["lod_level"] else ""
    return [variable["name"], variable["dtype"] or "", variable["shape"], lod]


def _print_support(report: Report) -> None:
    if report["unsupported"]:
        rows = [
            (group["type"], group["count"], next(iter(group["first_outputs"]), ""), group["reason"])
            for group in report["unsupported"]
        ]
        output.say("\nThe program cannot run, because of these ops", "bold red")
        output.print_table(["op", "count", "first writes", "reason"], rows)
        return
    rows = [
        (
            "XLA" if segment["runs_on"] == "xla" else "host",
            output.counted(segment["ops"], "op"),
            " to ".join([segment["first_op"], segment["last_op"]][: segment["ops"]]),
            "\n".join(segment["reasons"]),
        )
        for segment in report["segments"]
    ]
    title = f"\nEvery op is supported. They run in {output.counted(len(rows), 'segment')}"
    output.print_table([""] * 4, rows, title)
    kernels = report["cpu_kernels"]
    output.say(
        f"On this CPU they use {f'{kernels} kernels' if kernels else 'plain XLA and NumPy'}."
    )
    if reason := report["provisional"]:
        output.say(f"A run may find more cuts. This list is provisional, as {reason}", "yellow")
