"""`fluidjax exec`: run an old script as it is."""

import os
import re
from typing import Annotated, TypeAlias

import typer

from fluidjax.runtime.places import CUDA_ON_CPU

# Register the command with these, so that all that follows the script is left for it.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}

Script: TypeAlias = Annotated[str, typer.Argument(help="A script that imports paddle.")]
Arguments: TypeAlias = Annotated[
    list[str] | None, typer.Argument(help="The script's own arguments.")
]
IsModule: TypeAlias = Annotated[
    bool, typer.Option("--module", "-m", help="SCRIPT names a module, as after `python -m`.")
]


def require_script(script: str, is_module: bool) -> None:
    if not (is_module or os.path.isfile(script)):
        raise typer.BadParameter(f"{script!r} is not a file", param_hint="SCRIPT")


def exec_script(
    script: Script,
    args: Arguments = None,
    is_module: IsModule = False,
    cuda_on_cpu: Annotated[
        bool, typer.Option("--cuda-on-cpu", help="Run on the CPU what asks for a CUDAPlace.")
    ] = False,
    paddle_version: Annotated[
        str | None,
        typer.Option(metavar="2.4.2", help="The version to report to a script that checks it."),
    ] = None,
) -> None:
    """Run a Fluid script unchanged, with fluidjax as its `paddle`."""
    from fluidjax.fluid.framework.environment import CLAIMED_VERSION

    require_script(script, is_module)
    if paddle_version:
        if not re.fullmatch(r"\d+\.\d+\.\d+", paddle_version):
            raise typer.BadParameter("a version looks like 2.4.2", param_hint="--paddle-version")
        os.environ[CLAIMED_VERSION] = paddle_version
    if cuda_on_cpu:
        os.environ[CUDA_ON_CPU] = "1"

    from fluidjax.fluid.toplevel import scripts

    scripts.run(script, args or (), is_module=is_module)
