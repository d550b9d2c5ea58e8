"""Fluid's places, and the JAX devices that they stand for."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import jax

from fluidjax.errors import FluidError
from fluidjax.numpy_tier import xla
from fluidjax.runtime.gpus import follow_memory_flags, installation_advice

CUDA_ON_CPU = "FLUIDJAX_CUDA_ON_CPU"
_VISIBLE = "jax_cuda_visible_devices"

# Called before the first device is looked up, since JAX can be configured only until then.
before_start: list[Callable[[], object]] = [follow_memory_flags]


def local_devices(platform: str | None = None) -> list[Any]:
    while before_start:
        before_start.pop(0)()
    xla.note_start()
    return list(jax.local_devices(backend=platform))


@dataclasses.dataclass(frozen=True)
class CPUPlace:
    """The CPU. `index` tells virtual devices apart."""

    index: int = 0

    @property
    def device(self) -> Any:
        return local_devices("cpu")[self.index]


class CUDAPinnedPlace(CPUPlace):
    """Host memory, which JAX manages itself."""


@dataclasses.dataclass(frozen=True)
class CUDAPlace:
    """One GPU."""

    index: int = 0

    def __post_init__(self) -> None:
        if self.index not in (numbers := gpu_numbers()) and not _cuda_on_cpu():
            if numbers and selected_gpus() == numbers:
                raise FluidError(
                    f"CUDAPlace({self.index}) is not among this process's GPUs, which "
                    f"FLAGS_selected_gpus gives as {numbers}. Take one from fluid.cuda_places()"
                )
            advice = "Choose another" if gpus() else installation_advice()
            raise FluidError(
                f"CUDAPlace({self.index}) needs a GPU, but JAX sees {len(gpus())}. {advice}. "
                f"Or run on the CPU with --cuda-on-cpu or {CUDA_ON_CPU}=1."
            )

    @property
    def device(self) -> Any:
        return CPUPlace().device if _cuda_on_cpu() else gpus()[gpu_numbers().index(self.index)]


def _cuda_on_cpu() -> bool:
    return os.environ.get(CUDA_ON_CPU, "0") not in ("", "0")


def cuda_place_count() -> int:
    """How many GPUs a script should believe in: one, if the CPU stands in for them."""
    return 1 if _cuda_on_cpu() else len(gpus())


def gpus() -> list[Any]:
    try:
        return local_devices("gpu")
    except RuntimeError:
        return []


def selected_gpus() -> list[int]:
    """The GPUs that a launcher has given this process, if it has."""
    listed = os.environ.get("FLAGS_selected_gpus", "")  # noqa: SIM112
    numbers = [number.strip() for number in listed.split(",") if number.strip()]
    if not all(map(str.isdecimal, numbers)):
        raise FluidError(f"FLAGS_selected_gpus lists the numbers of GPUs, not {listed!r}")
    return list(map(int, numbers))


def keep_to_selected_gpus() -> None:
    """JAX would take most of the memory of every GPU, those of the other trainers included."""
    if selected := selected_gpus():
        jax.config.update(_VISIBLE, ",".join(map(str, selected)))


def gpu_numbers() -> list[int]:
    """The number that `CUDAPlace` has for each of `gpus()`."""
    count, visible = len(gpus()), jax.config.values[_VISIBLE]
    return list(range(count)) if visible == "all" else sorted(map(int, visible.split(",")))[:count]


def device_of(where: Any) -> Any:
    """The device for a place, a JAX device, or a name such as "gpu:1"; None is JAX's own."""
    if where is None:
        return local_devices()[0]
    if isinstance(where, CPUPlace | CUDAPlace):
        return where.device
    if isinstance(where, jax.Device):
        return where
    platform, _, index = str(where).lower().partition(":")
    if platform not in ("cpu", "gpu", "cuda") or not (index or "0").isdigit():
        raise FluidError(f"{where!r} is not a device: use 'cpu', 'gpu' or 'gpu:N'")
    devices = local_devices("cpu") if platform == "cpu" else gpus()
    if int(index or 0) >= len(devices):
        hint = "" if devices else f" {installation_advice()}. Or use 'cpu'."
        raise FluidError(
            f"there is no device {where!r}: JAX sees {len(devices)} of that kind.{hint}"
        )
    return devices[int(index or 0)]


def sharding_on(device: Any) -> Any:
    """The sharding that keeps an array whole on one device. Newer JAX has renamed its maker."""
    make = getattr(jax.sharding, "make_single_device_sharding", None)
    return make(device) if make else jax.sharding.SingleDeviceSharding(device)
