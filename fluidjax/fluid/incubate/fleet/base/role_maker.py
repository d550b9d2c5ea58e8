"""Role makers, which say which trainer or server a process is."""

import enum
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.errors import UnsupportedError
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.parallel import processes
from fluidjax.parallel.job import ROLE, SERVERS, Job, endpoint_of, endpoints_in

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

    def server_index(self) -> int:
        return self.worker_index()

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


class _GivenRole(RoleMakerBase):
    """A place in a job that is known without joining it.

    Args:
        server: Which of the job's servers this process is, if it is one.
    """

    def __init__(self, job: Job, server: int | None = None) -> None:
        self._job, self._server = job, server

    def generate_role(self) -> None:
        if not self._job.servers:
            processes.join(self._job)
        elif self._server is None:
            processes.expect(self._job)

    def is_worker(self) -> bool:
        return self._server is None

    def is_server(self) -> bool:
        return self._server is not None

    def is_first_worker(self) -> bool:
        return self.is_worker() and self._job.index == 0

    def worker_index(self) -> int:
        return self._job.index if self._server is None else self._server

    def worker_num(self) -> int:
        return self._job.size

    def get_trainer_endpoints(self) -> list[str]:
        return list(filter(None, self._job.endpoints))

    def get_pserver_endpoints(self) -> list[str]:
        return list(self._job.servers)


def _variable(name: str) -> str:
    if not (text := os.environ.get(name, "").strip()):
        raise BuildError(
            f"{name} is not set. Start a parameter-server script with `fluidjax launch --servers N`"
        )
    return text


def _number(name: str) -> int:
    if not (text := _variable(name)).isdecimal():
        raise BuildError(f"{name} must be a whole number, not {text!r}")
    return int(text)


def _role_from_environment() -> tuple[Job, int | None]:
    servers, trainers = endpoints_in(_variable(SERVERS)), _number("PADDLE_TRAINERS_NUM")
    if (role := _variable(ROLE)) == "TRAINER":
        return Job.with_servers(_number("PADDLE_TRAINER_ID"), trainers, servers), None
    if role != "PSERVER":
        raise BuildError(f"{ROLE} must be TRAINER or PSERVER, not {role!r}")
    if (own := endpoint_of(_variable("POD_IP"), _number("PADDLE_PORT"))) not in servers:
        raise BuildError(f"POD_IP and PADDLE_PORT give {own}, which is not in {SERVERS}")
    return Job.with_servers(0, trainers, servers), servers.index(own)


class PaddleCloudRoleMaker(_GivenRole):
    """The role that Paddle's launchers, and ours, describe in the environment."""

    def __init__(self, is_collective: bool = False) -> None:
        if not is_collective:
            super().__init__(*_role_from_environment())
        else:
            described = Job.from_environment()
            super().__init__(processes.job() if described.is_alone else described)


class UserDefinedCollectiveRoleMaker(_GivenRole):
    """A job without servers, given in code."""

    def __init__(self, current_id: int = 0, worker_endpoints: Sequence[str] | None = None) -> None:
        if not isinstance(worker_endpoints, list | tuple):
            raise BuildError(f"worker_endpoints is a list of HOST:PORT, not {worker_endpoints!r}")
        if len(set(worker_endpoints)) < len(worker_endpoints):
            raise BuildError(f"two trainers have one endpoint: {worker_endpoints}")
        if current_id not in range(len(worker_endpoints)):
            raise BuildError(f"there is no trainer {current_id!r} among {worker_endpoints}")
        super().__init__(Job(current_id, tuple(worker_endpoints)))


class UserDefinedRoleMaker(_GivenRole):
    """A job with servers, given in code."""

    def __init__(
        self,
        current_id: int = 0,
        role: int = Role.WORKER,
        worker_num: int = 0,
        server_endpoints: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(servers := server_endpoints, list | tuple):
            raise BuildError(f"server_endpoints is a list of HOST:PORT, not {servers!r}")
        if role == Role.WORKER:
            super().__init__(Job.with_servers(current_id, worker_num, tuple(servers)))
        elif role != Role.SERVER:
            raise BuildError(f"the role is Role.WORKER or Role.SERVER, not {role!r}")
        elif current_id not in range(len(servers)):
            raise BuildError(f"there is no server {current_id!r} among {servers}")
        else:
            super().__init__(Job.with_servers(0, worker_num, tuple(servers)), current_id)


class GeneralRoleMaker(PaddleCloudRoleMaker):
    """The same role. Its settings concern Fluid's own barriers, and have no effect."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()


class MPISymetricRoleMaker(RoleMakerBase):
    """Refused."""

    def __init__(self) -> None:
        raise UnsupportedError(
            "roles are not taken from MPI. Use PaddleCloudRoleMaker, and start the job with "
            "`fluidjax launch --servers N`"
        )
