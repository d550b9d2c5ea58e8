"""`fluidjax compare`: run a script in real Paddle too, and name the first op that differs."""

import collections
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fluidjax.cli import differences, options, output
from fluidjax.cli.exec import Arguments, IsModule, Script, require_script

if TYPE_CHECKING:
    from fluidjax.workflows.comparing import ScriptComparison


def compare(
    script: Script,
    paddle_python: Annotated[
        Path, typer.Option(help="The Python interpreter of an environment that has Paddle.")
    ],
    args: Arguments = None,
    is_module: IsModule = False,
    steps: Annotated[int, typer.Option(min=1, help="How many runs of a program to compare.")] = 3,
    tolerance: options.Tolerance = 1e-4,
    as_json: options.Json = False,
) -> None:
    """Run a script's first steps in your own Paddle too, on the same weights and feeds."""
    from fluidjax.workflows.comparing import compare_script

    require_script(script, is_module)
    argv = [script, *(args or ())]
    with output.ops_printing_aside():
        result = compare_script(
            argv, paddle_python, is_module=is_module, steps=steps, tolerance=tolerance
        )
    if as_json:
        output.print_json(dataclasses.asdict(result) | {"passed": result.passed})
    else:
        _print_results(result)
        _print_verdict(result)
    if not result.passed:
        raise typer.Exit(1)


def _print_results(comparison: "ScriptComparison") -> None:
    rows = [
        [
            str(number),
            result.difference.name,
            *("" if x is None else f"{x:.7g}" for x in (result.paddle, result.fluidjax)),
            *differences.cells(result.difference),
        ]
        for number, step in enumerate(comparison.steps, 1)
        for result in step.results
    ]
    headers = "step", "variable", "Paddle", "fluidjax", "largest error", ""
    output.print_table(headers, rows, f"Compared with Paddle {comparison.paddle_version}")


def _print_verdict(comparison: "ScriptComparison") -> None:
    steps = comparison.steps
    differences.print_drawn(sorted({type for step in steps for type in step.ops.drawn}))
    if unmatched := list(dict.fromkeys(op for step in steps for op in step.unmatched)):
        output.say(
            f"Paddle's program lacks {output.counted(len(unmatched), 'op')}: first {unmatched[0]}"
        )
    found = [(n, each) for n, step in enumerate(steps, 1) for each in step.ops.divergences]
    if not found:
        results = [result.difference for step in steps for result in step.results]
        differences.print_agreement(sum(step.ops.compared for step in steps), results)
        return
    (number, first), *others = found
    differences.print_divergence(first, f"in step {number}, ")
    if types := collections.Counter(each.type for _, each in others):
        output.say("Later ops differ too: " + ", ".join(f"{n} {type}" for type, n in types.items()))
