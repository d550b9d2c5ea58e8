"""Running a script as Python would, in a process that passes for one of Fluid's time."""

import os
import runpy
import sys
import types
from collections.abc import Sequence
from pathlib import Path

from fluidjax.fluid.toplevel import finder, period

_STARTUP = str(Path(__file__).with_name("startup"))
_HINTS = {
    "Missing parentheses in call to": "This is Python 2. Convert it first, with 2to3 or fissix.",
    "inhomogeneous shape": "NumPy 1.24 stopped making arrays of ragged lists. Pass dtype=object.",
    "out of bounds for uint8": "NumPy 2 no longer widens an array to fit. Use astype(int) first.",
    "No module named 'imp'": "Python 3.12 dropped it. Use Python 3.11, or install zombie-imp.",
    "No module named 'distutils": "Python 3.12 dropped it. Install setuptools, which has a copy.",
}


def environment_for_children() -> dict[str, str]:
    """The variables with which any Python of this environment starts as a Fluid process."""

    def first(folder: str, variable: str) -> str:
        others = os.environ.get(variable, "").split(os.pathsep)
        return os.pathsep.join(dict.fromkeys([folder, *filter(None, others)]))

    variables = {"FLUIDJAX_EXEC_PREFIX": sys.prefix, "PYTHONPATH": first(_STARTUP, "PYTHONPATH")}
    if sys.prefix != sys.base_prefix:  # As activating it would, so that `python` is this one.
        variables["PATH"] = first(os.path.dirname(sys.executable), "PATH")
    return variables


def run(script: str, args: Sequence[str], *, is_module: bool = False) -> None:
    """Run a file or a module as `__main__`. If it fails, print its traceback and exit."""
    finder.install()
    period.restore()
    os.environ.update(environment_for_children())
    sys.argv = [script, *args]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path.insert(0, os.getcwd() if is_module else str(Path(script).resolve().parent))
    try:
        if is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            main.__file__ = os.path.abspath(script)
            code = compile(Path(script).read_bytes(), main.__file__, "exec", dont_inherit=True)
            exec(code, vars(main))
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
