"""Fluid's flags. `FLAGS_check_nan_inf` and those for GPU memory act; XLA decides the rest."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.operator import listed
from fluidjax.runtime.options import is_set

__all__ = ["get_flags", "memory_optimize", "release_memory", "set_flags"]

_DEFAULTS = {
    "FLAGS_allocator_strategy": "auto_growth",
    "FLAGS_benchmark": False,
    "FLAGS_check_nan_inf": False,
    "FLAGS_cpu_deterministic": False,
    "FLAGS_cudnn_deterministic": False,
    "FLAGS_eager_delete_tensor_gb": 0.0,
    "FLAGS_fraction_of_cpu_memory_to_use": 1.0,
    "FLAGS_fraction_of_gpu_memory_to_use": 0.92,
    "FLAGS_memory_fraction_of_eager_deletion": 1.0,
    "FLAGS_paddle_num_threads": 1,
    "FLAGS_use_mkldnn": False,
    "FLAGS_use_pinned_memory": True,
}


class Flags(Mapping[str, Any]):
    """The flags live in the environment, where executors and a script's children read them."""

    def __init__(self) -> None:
        self._types: dict[str, Any] = {name: type(value) for name, value in _DEFAULTS.items()}

    def __getitem__(self, name: str) -> Any:
        if (text := os.environ.get(name)) is None:
            return _DEFAULTS[name]
        kind = self._types.get(name, str)
        return is_set(name) if kind is bool else kind(text)

    def __setitem__(self, name: str, value: Any) -> None:
        self._types.setdefault(name, type(value))
        os.environ[name] = str(value)

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)


FLAGS = Flags()


def set_flags(flags: Mapping[str, Any]) -> None:
    if strangers := [name for name in flags if not name.startswith("FLAGS_")]:
        raise BuildError(f"the names of flags start with FLAGS_, but {strangers[0]!r} does not")
    for name, value in flags.items():
        FLAGS[name] = value


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """The values of some flags."""
    if unknown := [name for name in listed(flags) if name not in FLAGS]:
        raise BuildError(f"the flag {unknown[0]!r} has not been set")
    return {name: FLAGS[name] for name in listed(flags)}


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
