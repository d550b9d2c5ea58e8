"""Lists of places, for loaders and for data parallelism."""

from collections.abc import Iterable

from fluidjax.parallel import processes
from fluidjax.parallel.devices import cpu_devices, cpu_num, request_cpu_devices
from fluidjax.runtime.places import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    before_start,
    gpu_numbers,
    gpus,
    selected_gpus,
)

# Scripts make an executor long before they say that they want several places or trainers.
before_start += [request_cpu_devices, processes.job]


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """`device_count` places; by default as many as the variable `CPU_NUM` says, or one.

    Each is a virtual device, and JAX can only make those before it is first used.
    """
    count = cpu_num() if device_count is None else device_count
    if count > 1:
        cpu_devices(count)
    return [CPUPlace()] * count


def cuda_places(device_ids: int | Iterable[int] | None = None) -> list[CUDAPlace]:
    """These GPUs; by default those in `FLAGS_selected_gpus`, or else all."""
    if device_ids is None:
        device_ids = selected_gpus() or gpu_numbers() or [0]
    return list(map(CUDAPlace, [device_ids] if isinstance(device_ids, int) else device_ids))


def cuda_pinned_places(device_count: int | None = None) -> list[CUDAPinnedPlace]:
    """`device_count` places in host memory; by default one for each GPU."""
    return [CUDAPinnedPlace()] * (len(cuda_places()) if device_count is None else device_count)


def _current_expected_place() -> CPUPlace | CUDAPlace:
    """Where work goes if the script names no place: to a GPU, if there is one."""
    return cuda_places()[0] if gpus() else CPUPlace()
