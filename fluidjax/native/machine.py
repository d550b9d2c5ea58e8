"""What this machine offers to the kernels."""

import contextlib
import functools
import os
import platform
import sys
from pathlib import Path
from typing import NamedTuple

from fluidjax.errors import FluidError

KERNELS, THREADS = "FLUIDJAX_KERNELS", "FLUIDJAX_NUM_THREADS"


class Vectors(NamedTuple):
    """An instruction set.

    Attributes:
        rows: For each width of a product's tile, in vectors, the height that fills the registers.
    """

    name: str
    lanes: int
    rows: tuple[int, ...]
    features: tuple[str, ...]


_SETS = {
    "avx512": Vectors("AVX-512", 16, (8, 8, 7, 6), ("avx512f", "avx512vl", "avx512dq", "avx512bw")),
    "avx2": Vectors("AVX2", 8, (8, 6), ("avx2", "fma")),
}


@functools.cache
def processor() -> tuple[str, dict[str, bool]]:
    """LLVM's name for it, and its features."""
    from llvmlite import binding

    return binding.get_host_cpu_name(), dict(sorted(binding.get_host_cpu_features().items()))


@functools.cache
def vectors() -> Vectors | None:
    """The widest set that the kernels may use. With none, XLA and NumPy do all the work."""
    widest, names = os.environ.get(KERNELS) or "avx512", [*_SETS, "none"]
    if widest not in names:
        raise FluidError(f"{KERNELS} is {widest!r}, which is not one of {', '.join(names)}")
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return None
    allowed = [_SETS[name] for name in names[names.index(widest) : -1]]
    return next((s for s in allowed if all(map(processor()[1].get, s.features))), None)


def chosen() -> Vectors:
    found = vectors()
    assert found is not None
    return found


def lanes() -> int:
    return chosen().lanes


@functools.cache
def cores() -> int:
    """How many threads a kernel, or the decoding of images, may use."""
    available = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    wanted = os.environ.get(THREADS)
    if wanted and not (wanted.isdecimal() and int(wanted)):
        raise FluidError(f"{THREADS} is {wanted!r}, which is not a number of threads")
    with contextlib.suppress(OSError, ValueError):  # A container's quota, unless it is "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        available = min(available, -(-quota // period))
    return min(available, int(wanted or available))
