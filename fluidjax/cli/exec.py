"""`fluidjax exec`: run an old script as it is."""

import os
import sys
import types
from pathlib import Path
from typing import Annotated

import typer

from fluidjax import install_as_paddle
from fluidjax.runtime.places import CUDA_ON_CPU

# Register the command with these, so that all that follows the script is left for it.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}

_HINTS = {
    "only 0-dimensional arrays can be converted": (
        "NumPy 2.4 stopped treating an array of one element as a number. Use .item(), or "
        "install 'numpy<2.4'."
    ),
    "Missing parentheses in call to": "This is Python 2. Convert it first, with 2to3 or fissix.",
}


def exec_script(
    script: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="A script that imports paddle.")
    ],
    args: Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")] = None,
    cuda_on_cpu: Annotated[
        bool, typer.Option("--cuda-on-cpu", help="Run on the CPU what asks for a CUDAPlace.")
    ] = False,
) -> None:
    """Run a Fluid script unchanged, with fluidjax as its `paddle`."""
    from fluidjax.fluid.toplevel import period

    if cuda_on_cpu:
        os.environ[CUDA_ON_CPU] = "1"
    install_as_paddle()
    period.restore()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = os.path.abspath(script)
    sys.argv = [str(script), *(args or ())]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        exec(compile(script.read_bytes(), main.__file__, "exec", dont_inherit=True), vars(main))
    except (Exception, KeyboardInterrupt) as error:
        _report(error)
        raise SystemExit(130 if isinstance(error, KeyboardInterrupt) else 1) from None


def _report(error: BaseException) -> None:
    """Print the traceback as Python would have, from the script's own frame on."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    for symptom, hint in _HINTS.items():
        if symptom in str(error):
            error.add_note(hint)
    sys.excepthook(type(error), error.with_traceback(frames), frames)
