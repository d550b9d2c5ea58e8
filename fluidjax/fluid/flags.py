"""Settings that tune Fluid's allocator and executors. XLA decides these, so none has an effect."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.operator import listed

__all__ = ["get_flags", "memory_optimize", "release_memory", "set_flags"]

_flags: dict[str, Any] = {
    "FLAGS_allocator_strategy": "auto_growth",
    "FLAGS_benchmark": False,
    "FLAGS_check_nan_inf": False,
    "FLAGS_cpu_deterministic": False,
    "FLAGS_eager_delete_tensor_gb": 0.0,
    "FLAGS_fraction_of_cpu_memory_to_use": 1.0,
    "FLAGS_memory_fraction_of_eager_deletion": 1.0,
    "FLAGS_paddle_num_threads": 1,
    "FLAGS_use_pinned_memory": True,
}


def set_flags(flags: Mapping[str, Any]) -> None:
    """Remember some flags, for `get_flags`."""
    if strangers := [name for name in flags if not name.startswith("FLAGS_")]:
        raise BuildError(f"the names of flags start with FLAGS_, but {strangers[0]!r} does not")
    if flags.get("FLAGS_check_nan_inf"):
        warnings.warn("FLAGS_check_nan_inf has no effect: nothing looks for NaN", stacklevel=2)
    _flags.update(flags)


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """The values of some flags."""
    if unknown := [name for name in listed(flags) if name not in _flags]:
        raise BuildError(f"the flag {unknown[0]!r} has not been set")
    return {name: _flags[name] for name in listed(flags)}


def memory_optimize(
    input_program: Any,
    skip_opt_set: Any = None,
    print_log: bool = False,
    level: int = 0,
    skip_grads: bool = True,
) -> None:
    """Nothing to do, as in Fluid 1.8."""


def release_memory(input_program: Any, skip_opt_set: Any = None) -> None:
    """Nothing to do, as in Fluid 1.8."""
