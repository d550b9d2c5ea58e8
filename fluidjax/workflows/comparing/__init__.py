"""Running a script in real Paddle and in fluidjax, and finding where the two part ways."""

import dataclasses
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fluidjax.errors import FluidError
from fluidjax.fluid.toplevel.scripts import environment_for_children
from fluidjax.formats.files import PathLike
from fluidjax.runtime.scope import Scope
from fluidjax.workflows.comparing.recording import Step, read_steps
from fluidjax.workflows.comparing.replay import StepComparison, replay
from fluidjax_converters.comparison import TOLERANCE
from fluidjax_converters.paddle_process import record_script

# Whether a nudge flips a ReLU, which Adam then makes a whole step of, is a matter of chance.
_NUDGES = 3


@dataclasses.dataclass(frozen=True)
class ScriptComparison:
    paddle_version: str
    steps: Sequence[StepComparison]

    @property
    def passed(self) -> bool:
        return all(step.passed for step in self.steps)


def compare_script(
    argv: Sequence[str],
    paddle_python: PathLike,
    *,
    is_module: bool = False,
    steps: int = 3,
    tolerance: float = TOLERANCE,
) -> ScriptComparison:
    """Run a script's first steps in both, and replay Paddle's on the programs that it built here.

    The script runs twice, in the present folder, and is stopped after its last step.
    """
    with tempfile.TemporaryDirectory(prefix="fluidjax-") as name:
        theirs, ours = Path(name, "paddle"), Path(name, "fluidjax")
        request = {"argv": list(argv), "is_module": is_module, "steps": steps}
        record_script(paddle_python, theirs, request | {"values": True})
        if not (recorded := read_steps(theirs)):
            raise FluidError(f"{argv[0]} ended without running a program that is fed or reads")
        request |= {"values": False, "steps": len(recorded)}
        record_script(sys.executable, ours, request, environment_for_children(), "fluidjax")
        return compare_steps(recorded, read_steps(ours), tolerance)


def compare_steps(
    theirs: Sequence[Step], ours: Sequence[Step], tolerance: float = TOLERANCE
) -> ScriptComparison:
    if len(ours) != len(theirs):
        raise FluidError(f"the script took {len(theirs)} steps in Paddle, but {len(ours)} here")
    scopes = [Scope() for _ in range(1 + _NUDGES)]
    steps = [replay(*pair, scopes, tolerance) for pair in zip(theirs, ours, strict=True)]
    return ScriptComparison(theirs[0].version, steps)
