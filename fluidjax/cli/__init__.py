"""The `fluidjax` command. Each subcommand has a module of its name."""

import contextvars
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from fluidjax import FluidError, __version__, spelling
from fluidjax.cli import (
    compare,
    convert,
    demo,
    evaluate,
    exec,
    inspect,
    launch,
    ops,
    output,
    process,
    run,
    train,
    verify,
)
from fluidjax.parallel import processes

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo")(demo.demo)
app.command("inspect")(inspect.inspect)
app.command("run")(run.run)
app.command("train")(train.train)
app.command("evaluate")(evaluate.evaluate)
app.command("convert")(convert.convert)
app.command("verify")(verify.verify)
app.command("exec", context_settings=exec.CONTEXT_SETTINGS)(exec.exec_script)
app.command("compare", context_settings=exec.CONTEXT_SETTINGS)(compare.compare)
app.command("launch", context_settings=launch.CONTEXT_SETTINGS)(launch.launch)
app.command("ops")(ops.ops)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fluidjax {__version__}")
        raise typer.Exit


@app.callback()
def _fluidjax(
    context: typer.Context,
    no_cache: Annotated[
        bool,
        typer.Option(
            "--no-cache", envvar="FLUIDJAX_NO_CACHE", help="Keep no compiled programs on disk."
        ),
    ] = False,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run, train and convert PaddlePaddle Fluid programs, on JAX."""
    is_script = context.invoked_subcommand == "exec"
    if not is_script:  # a script's warnings should point at its lines
        warnings.formatwarning = output.format_warning
        spelling.as_flags.set(True)
    # A script that passes bytes through, as Python lets it in some locales, must still do so.
    if isinstance(out := sys.stdout, TextIOWrapper) and (out.errors == "strict" or not is_script):
        out.reconfigure(errors="backslashreplace")
    process.tune_memory()
    process.keep_interrupts()
    process.configure_cache(enabled=not no_cache)


def main(argv: Sequence[str] | None = None) -> None:
    """Run one command, and exit with its status."""
    try:
        contextvars.copy_context().run(app, argv, prog_name="fluidjax")
    except FluidError as error:
        output.print_error(str(error))
        processes.abandon()
        raise SystemExit(1) from None
    except SystemExit as exit:
        if exit.code:
            processes.abandon(exit.code)
        raise
