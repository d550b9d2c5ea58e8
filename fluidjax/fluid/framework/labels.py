"""The name scope and the device with which new ops are labelled. Neither changes a result."""

import collections
import contextlib
from collections.abc import Iterator

from fluidjax.fluid import mode
from fluidjax.fluid.framework.errors import BuildError

_paths = ["/"]
_entered: collections.Counter[str] = collections.Counter()
_devices = [""]


def current_name_scope() -> str:
    return _paths[-1]


def current_device() -> str:
    return _devices[-1]


@contextlib.contextmanager
def _pushed(stack: list[str], value: str) -> Iterator[None]:
    stack.append(value)
    try:
        yield
    finally:
        stack.pop()


@contextlib.contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Label the ops made inside, for whoever reads the program. Variables keep their names."""
    if not prefix:
        raise BuildError("name_scope needs a prefix")
    if mode.tracer:  # There is no program to read, and the counts would grow for ever.
        yield
        return
    path = _paths[-1] + prefix
    repeats = _entered[path]
    _entered[path] += 1
    with _pushed(_paths, f"{path}_{repeats}/" if repeats else f"{path}/"):
        yield


@contextlib.contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Label the ops made inside with a device. They still run on the executor's."""
    if device not in ("cpu", "gpu", "", None):
        raise BuildError(f"device_guard takes 'cpu', 'gpu' or None, not {device!r}")
    with _pushed(_devices, device or ""):
        yield
