"""Saying what a partial load has left, of the checkpoint and of the program."""

import re
import warnings
from collections.abc import Collection

from fluidjax.fluid.framework import Program
from fluidjax.formats.files import listing
from fluidjax.ir.roles import is_optimizer

# A checkpoint does not say which of its variables are an optimizer's, so their names have to.
_ACCUMULATOR = re.compile(
    r"_(velocity|moment[12]?|momentum|beta[12]_pow_acc|inf_norm|mean_(square|grad)|squared|linear"
    r"|avg_squared_(grad|update)|ema|sum_[123]|(old_)?num_accumulates|num_updates)_\d+$"
)
_SCHEDULE = re.compile(
    r"@\w*COUNTER\w*@|(scheduled_)?learning_rate(_warmup)?(_\d+)?|scheduled_ema_decay_rate"
    r"|(loss_scaling|num_(good|bad)_steps)_\d+"
)


def report_left(
    program: Program, source: object, unused: Collection[str], unset: Collection[str]
) -> None:
    """Warn of both, but not of an optimizer's state if the program has no optimizer."""
    if not any(is_optimizer(op) for block in program.blocks for op in block.ops):
        owners = (*(variable.name for variable in program.all_parameters()), *map(str, unused))
        unused = [name for name in unused if not _is_training_state(str(name), owners)]
    parts = {
        f"the program has no variable for these of {source}": unused,
        f"these parameters are not in {source}, and keep their values": unset,
    }
    for what, names in parts.items():
        if names:
            warnings.warn(f"{what}: {listing(map(repr, sorted(names, key=str)), 20)}", stacklevel=3)


def _is_training_state(name: str, owners: tuple[str, ...]) -> bool:
    if found := _ACCUMULATOR.search(name):
        return name[: found.start()].startswith(owners)
    return bool(_SCHEDULE.fullmatch(name))
