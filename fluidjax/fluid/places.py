"""Lists of places, for loaders and for data parallelism."""

import os
from collections.abc import Iterable

from fluidjax.runtime.places import CPUPlace, CUDAPlace, gpus


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """`device_count` places; by default as many as the variable `CPU_NUM` says, or one."""
    count = int(os.environ.get("CPU_NUM", 1)) if device_count is None else device_count
    return [CPUPlace()] * count


def cuda_places(device_ids: int | Iterable[int] | None = None) -> list[CUDAPlace]:
    """These GPUs; by default those in `FLAGS_selected_gpus`, or else all."""
    if device_ids is None:
        selected = os.environ.get("FLAGS_selected_gpus")  # noqa: SIM112
        device_ids = map(int, selected.split(",")) if selected else range(len(gpus()) or 1)
    return list(map(CUDAPlace, [device_ids] if isinstance(device_ids, int) else device_ids))
