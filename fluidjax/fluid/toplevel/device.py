"""`paddle.device`: places by name."""

# ruff: noqa: F401
import re
from typing import Any

from fluidjax.fluid import missing
from fluidjax.fluid.core import (
    is_compiled_with_cuda,
    is_compiled_with_ipu,
    is_compiled_with_mlu,
    is_compiled_with_npu,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
)
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.places import _current_expected_place, cuda_places
from fluidjax.runtime.places import CPUPlace, CUDAPlace

__getattr__ = missing.explainer(__name__, "paddle.device")

_chosen: list[Any] = []


def place_of(device: Any) -> Any:
    """The place for "cpu", "gpu" or "gpu:N". A place stays as it is."""
    if not isinstance(device, str):
        return device
    if not (match := re.fullmatch(r"cpu|gpu(?::(\d+))?", device.lower())):
        raise BuildError(f"a device is 'cpu', 'gpu' or 'gpu:N', not {device!r}")
    return CPUPlace() if match[0] == "cpu" else cuda_places(int(match[1]) if match[1] else None)[0]


def set_device(device: str) -> Any:
    _chosen[:] = [place_of(device)]
    return _chosen[0]


def get_device() -> str:
    place = _chosen[0] if _chosen else _current_expected_place()
    return f"gpu:{place.index}" if isinstance(place, CUDAPlace) else "cpu"
