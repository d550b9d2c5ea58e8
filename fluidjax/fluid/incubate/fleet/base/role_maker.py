"""Role makers, which say which trainer a process is. Every process is a trainer."""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.errors import UnsupportedError
from fluidjax.fluid import missing
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.parallel import processes
from fluidjax.parallel.job import Job

__all__ = [
    "GeneralRoleMaker",
    "MPISymetricRoleMaker",
    "PaddleCloudRoleMaker",
    "Role",
    "RoleMakerBase",
    "UserDefinedCollectiveRoleMaker",
    "UserDefinedRoleMaker",
]

_REDUCTIONS: dict[str, Any] = {"sum": np.sum, "max": np.max, "min": np.min}


class Role(enum.IntEnum):
    WORKER = 1
    SERVER = 2


class RoleMakerBase:
    """The job that the `PADDLE_TRAINER_*` variables describe, or a lone process without them."""

    def generate_role(self) -> None:
        """Join the other trainers."""
        processes.job()

    def is_worker(self) -> bool:
        return True

    def is_server(self) -> bool:
        return False

    def is_first_worker(self) -> bool:
        return self.worker_index() == 0

    def worker_index(self) -> int:
        return processes.job().index

    def worker_num(self) -> int:
        return processes.job().size

    def get_trainer_endpoints(self) -> list[str]:
        return list(processes.job().endpoints)

    def get_pserver_endpoints(self) -> list[str]:
        return []

    def barrier_worker(self) -> None:
        """Wait for all trainers, meanwhile helping with the steps that they have left."""
        processes.barrier("a barrier")

    barrier_all = barrier_worker

    def all_gather(self, input: Any) -> list[Any]:
        """Every trainer's number, or list of numbers."""
        return processes.barrier("all_gather", np.asarray(input).tolist())

    def all_reduce_worker(self, input: Any, output: Any, mode: str = "sum") -> None:
        """Fill the array `output` with the sum, max or min of every trainer's `input`."""
        if mode not in _REDUCTIONS:
            raise BuildError(f"the mode is one of {list(_REDUCTIONS)}, not {mode!r}")
        output[:] = _REDUCTIONS[mode](self.all_gather(input), axis=0)


class PaddleCloudRoleMaker(RoleMakerBase):
    def __init__(self, is_collective: bool = False) -> None:
        if not is_collective:
            raise UnsupportedError(f"Pass is_collective=True: {missing.PARAMETER_SERVER}.")


class UserDefinedCollectiveRoleMaker(RoleMakerBase):
    """A job given in code. Pass it to `fleet.init` before making an executor."""

    def __init__(self, current_id: int = 0, worker_endpoints: Sequence[str] | None = None) -> None:
        if not isinstance(worker_endpoints, list | tuple):
            raise BuildError(f"worker_endpoints is a list of HOST:PORT, not {worker_endpoints!r}")
        if len(set(worker_endpoints)) < len(worker_endpoints):
            raise BuildError(f"two trainers have one endpoint: {worker_endpoints}")
        if current_id not in range(len(worker_endpoints)):
            raise BuildError(f"there is no trainer {current_id!r} among {worker_endpoints}")
        self._job = Job(current_id, tuple(worker_endpoints))

    def generate_role(self) -> None:
        processes.join(self._job)

    def worker_index(self) -> int:
        return self._job.index

    def worker_num(self) -> int:
        return self._job.size

    def get_trainer_endpoints(self) -> list[str]:
        return list(self._job.endpoints)


class UserDefinedRoleMaker(RoleMakerBase):
    """Refused, since it makes servers."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnsupportedError(
            f"{type(self).__name__} cannot be used: {missing.PARAMETER_SERVER} and "
            "PaddleCloudRoleMaker(is_collective=True)."
        )


class GeneralRoleMaker(UserDefinedRoleMaker):
    """Refused likewise."""


class MPISymetricRoleMaker(UserDefinedRoleMaker):
    """Refused likewise."""
