"""Which processes make up a job, as a launcher or a script describes it."""

from __future__ import annotations

import dataclasses
import os

from fluidjax.errors import FluidError

# Set once a process has joined, so that its children do not try to take its place.
JOINED = "FLUIDJAX_JOINED"
SERVERS, ROLE = "PADDLE_PSERVERS_IP_PORT_LIST", "TRAINING_ROLE"


@dataclasses.dataclass(frozen=True)
class Job:
    """Which trainer this is, and where the others are.

    Attributes:
        endpoints: One for each trainer. They are empty if only the servers' are known.
        servers: The endpoints of the processes that a script starts as parameter servers.
    """

    index: int = 0
    endpoints: tuple[str, ...] = ("127.0.0.1:6170",)
    servers: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.endpoints)

    @property
    def is_alone(self) -> bool:
        return self.size == 1 and not self.servers

    @classmethod
    def with_servers(cls, index: int, size: int, servers: tuple[str, ...]) -> Job:
        if not servers or len(set(servers)) < len(servers):
            raise FluidError(f"the servers need an endpoint each, but have {list(servers)}")
        for endpoint in servers:
            host_and_port(endpoint)
        if index not in range(size):
            raise FluidError(f"there is no trainer {index!r} among {size}")
        return cls(index, ("",) * size, servers)

    @classmethod
    def from_environment(cls) -> Job:
        """The collective job that the `PADDLE_TRAINER_*` variables describe."""
        listed = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "")
        endpoints = endpoints_in(listed)
        if not endpoints or JOINED in os.environ:
            return cls()
        index = os.environ.get("PADDLE_TRAINER_ID", "0" if len(endpoints) == 1 else "")
        if not index.isdecimal() or int(index) >= len(endpoints):
            raise FluidError(
                f"PADDLE_TRAINER_ID must be one of 0 to {len(endpoints) - 1}, not {index!r}"
            )
        if (size := os.environ.get("PADDLE_TRAINERS_NUM")) not in (None, str(len(endpoints))):
            raise FluidError(
                f"PADDLE_TRAINERS_NUM is {size}, but PADDLE_TRAINER_ENDPOINTS is {listed!r}"
            )
        return cls(int(index), endpoints)


def endpoints_in(listed: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, listed.split(","))))


def host_and_port(endpoint: str) -> tuple[str, int]:
    host, _, port = endpoint.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise FluidError(f"an endpoint is HOST:PORT, not {endpoint!r}")
    return host.strip("[]"), int(port)


def endpoint_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
