"""What depends on the NVIDIA card: which extra suits it, and how much of its memory JAX takes."""

import os
import subprocess
from collections.abc import MutableMapping

from fluidjax.errors import FluidError

_CUDA_13_CAPABILITY, _CUDA_13_DRIVER = 7.5, 580
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_FRACTIONS = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")
_LIMIT = "FLAGS_gpu_memory_limit_mb"
_FLAGS = (
    "FLAGS_allocator_strategy",
    "FLAGS_fraction_of_gpu_memory_to_use",
    "FLAGS_initial_gpu_memory_in_mb",
    "FLAGS_reallocate_gpu_memory_in_mb",
    _LIMIT,
)


def _query(field: str) -> list[str]:
    """A fact about each card, from the driver's own tool. Nothing if that cannot tell."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return [answer for answer in done.stdout.split() if answer.replace(".", "").isdecimal()]


def installation_advice() -> str:
    drivers = [int(version.partition(".")[0]) for version in _query("driver_version")]
    capabilities = list(map(float, _query("compute_cap")))
    if min(drivers, default=_CUDA_13_DRIVER) < _CUDA_13_DRIVER:
        return f"Install fluidjax[cuda12], as CUDA 13 needs a driver newer than {drivers[0]}"
    if not capabilities:
        return (
            "Install fluidjax[cuda13], or fluidjax[cuda12] for a card such as the V100, P40 or "
            f"GTX 1080, or a driver older than {_CUDA_13_DRIVER}"
        )
    if min(capabilities) < _CUDA_13_CAPABILITY:
        return "Install fluidjax[cuda12], as CUDA 13 has dropped this card"
    return "Install fluidjax[cuda13]"


def follow_memory_flags(environment: MutableMapping[str, str] = os.environ) -> None:
    """Say in JAX's variables what Fluid's flags ask for, unless those have been set too.

    Fluid's fraction and sizes only choose how much it takes at a time, and it goes on to fill the
    card if it must. JAX's fraction is a limit, so it stands only for Fluid's limit.
    """
    if not any(environment.get(flag) for flag in _FLAGS):
        return
    environment.setdefault(_PREALLOCATE, "false")
    if any(environment.get(name) for name in _FRACTIONS):
        return
    if not (limit := environment.get(_LIMIT) or "0").isdecimal():
        raise FluidError(f"{_LIMIT} is a number of megabytes, not {limit!r}")
    if int(limit) and (sizes := _query("memory.total")):
        environment[_FRACTIONS[0]] = f"{min(int(limit) / max(map(float, sizes)), 1):.6f}"
    elif environment[_PREALLOCATE].lower() in ("false", "0"):
        environment[_FRACTIONS[0]] = "1"
