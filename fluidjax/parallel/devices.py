"""Finding the devices for some places, and making virtual ones out of the CPU."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import jax

from fluidjax.errors import FluidError
from fluidjax.runtime.places import device_of, gpus, local_devices


def cpu_num() -> int:
    """The number of CPU places that the variable `CPU_NUM` asks for."""
    text = os.environ.get("CPU_NUM", "").strip() or "1"
    if not text.isdecimal() or int(text) < 1:
        raise FluidError(f"CPU_NUM must be a whole number of 1 or more, not {text!r}")
    return int(text)


def request_cpu_devices(count: int = 1) -> None:
    """Have JAX start with enough virtual devices, unless it has started or been told a number."""
    count = max(count, cpu_num())
    if "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", ""):
        return
    if count > max(jax.config.values["jax_num_cpu_devices"], 1):
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)


def cpu_devices(count: int) -> list[Any]:
    if count > 1:
        request_cpu_devices(count)
    devices = local_devices("cpu")
    if count > len(devices):
        raise FluidError(
            f"{count} CPU places need as many virtual devices, but JAX has already started with "
            f"{len(devices)}. Set CPU_NUM={count} before the first Executor is made or, if other "
            f"code uses JAX first, JAX_NUM_CPU_DEVICES={count} before Python starts. A device "
            "count in XLA_FLAGS takes precedence over CPU_NUM."
        )
    return devices[:count]


def devices_of(places: int | Sequence[Any] | None) -> tuple[Any, ...]:
    """A device for each place. A number, or None for all, means GPUs if there are any."""
    if places is None:
        return tuple(gpus() or local_devices("cpu"))
    count = places if isinstance(places, int) else len(places)
    if count < 1:
        raise FluidError(f"data parallelism needs at least one place, not {places}")
    if isinstance(places, int):
        request_cpu_devices(count)
        if 0 < len(gpus()) < count:
            raise FluidError(f"{count} devices were asked for, but JAX sees {len(gpus())} GPU(s)")
        return tuple(gpus()[:count] or cpu_devices(count))
    devices = tuple(map(device_of, places))
    if len({device.platform for device in devices}) > 1:
        raise FluidError(f"the places {list(places)} are not all of one kind")
    if len(set(devices)) == count:
        return devices
    if devices[0].platform != "cpu":
        raise FluidError(f"the places {list(places)} name one device twice")
    # Fluid spells several CPU places as one place repeated.
    return tuple(cpu_devices(count))
