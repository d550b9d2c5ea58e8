"""The processes of a job: joining them, and what they tell each other besides tensors."""

import atexit
import contextlib
import dataclasses
import functools
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from fluidjax.errors import FluidError
from fluidjax.parallel.devices import request_cpu_devices
from fluidjax.parallel.replicas import AXIS, Replicas

# A process that has been silent for this long is taken for dead, and the others exit.
HEARTBEAT_SECONDS = 30
# Set once a process has joined, so that its children do not try to take its place.
JOINED = "FLUIDJAX_JOINED"

_FIRST_ROUND_BYTES, _LARGEST_ROUND_BYTES = 2**12, 2**24


class BrokenJobError(FluidError):
    """Another process has gone, perhaps in the middle of a step."""


@dataclasses.dataclass(frozen=True)
class Job:
    """Which process this is, and where they all are. The first one coordinates."""

    index: int = 0
    endpoints: tuple[str, ...] = ("127.0.0.1:6170",)

    @property
    def size(self) -> int:
        return len(self.endpoints)

    @classmethod
    def from_environment(cls) -> "Job":
        listed = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "")
        endpoints = tuple(filter(None, map(str.strip, listed.split(","))))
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


class Message(NamedTuple):
    """What a process brings to a barrier: why it came, and anything that JSON can hold."""

    reason: str
    content: Any


# Takes part in another process's step, given the messages with which it began.
Helper: TypeAlias = Callable[[Sequence[Message]], object]

_job: Job | None = None
_helpers: dict[str, Helper] = {}


def job() -> Job:
    """This process's job, which it joins if need be."""
    return _job or join(Job.from_environment())


def join(wanted: Job) -> Job:
    """Connect to the other processes. This has to come before JAX is first used."""
    global _job
    if _job is not None and (_job.size > 1 or wanted.size == 1):
        if (_job.index, _job.size) != (wanted.index, wanted.size):
            raise FluidError(f"this process already belongs to {_job}, so cannot join {wanted}")
        return _job
    if wanted.size > 1:
        _connect(wanted)
    _job = wanted
    if wanted.size > 1:
        # The first collective gives latecomers little time, so make it while all are here.
        with _stdout_to_stderr():
            gather(None)
        atexit.register(_leave)
    return wanted


def _connect(wanted: Job) -> None:
    coordinator = wanted.endpoints[0]
    if not coordinator.rpartition(":")[2].isdecimal():
        raise FluidError(f"a trainer's endpoint is HOST:PORT, not {coordinator!r}")
    request_cpu_devices()
    # On JAX 0.12, a job hangs in its collectives if its processes share compiled code on disk.
    jax.config.update("jax_enable_compilation_cache", False)
    # That service would swallow SIGTERM.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        if not jax.distributed.is_initialized():
            jax.distributed.initialize(
                coordinator,
                wanted.size,
                wanted.index,
                cluster_detection_method="deactivate",
                coordinator_bind_address=coordinator,
                heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
                shutdown_timeout_seconds=HEARTBEAT_SECONDS,
            )
    except RuntimeError as error:
        raise FluidError(
            f"trainer {wanted.index} could not join the job at {coordinator}: {error}. If JAX "
            "was already in use, call fleet.init or make an Executor earlier in the script."
        ) from None
    os.environ[JOINED] = "1"


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Gloo reports its connections on standard output, which belongs to the user's results."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _leave() -> None:
    """Help the others to their end or, after a failure, go at once so that they notice."""
    if not hasattr(sys, "last_value"):
        try:
            barrier("exit")
            return
        except Exception as error:
            print(f"trainer {job().index} is leaving a broken job: {error}", file=sys.stderr)
    abandon()


def abandon(status: str | int = 1) -> None:
    """Exit now, if this is one of several processes. JAX would first wait for the others."""
    if _job is not None and _job.size > 1:
        if not isinstance(status, int):
            print(status, file=sys.stderr)
        logging.shutdown()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status if isinstance(status, int) else 1)


@functools.cache
def _all_gather() -> Callable[[np.ndarray], np.ndarray]:
    local, everyone = jax.local_devices(backend="cpu"), jax.devices("cpu")
    if len(everyone) != len(local) * job().size:
        raise FluidError("every process of a job needs the same CPU_NUM")
    everyone = sorted(everyone, key=lambda device: device.process_index)
    gathered = Replicas(tuple(local), tuple(everyone)).compile(
        lambda part: jax.lax.all_gather(part, AXIS)
    )

    def all_gather(data: np.ndarray) -> np.ndarray:
        parts = np.pad(data, (0, -len(data) % len(local))).reshape(len(local), -1)
        everything = np.asarray(gathered(parts).addressable_shards[0].data)
        return everything.reshape(job().size, -1)[:, : len(data)]

    return all_gather


def gather_bytes(data: bytes) -> list[bytes]:
    """Every process's `data`. They must all be at this same call: see `barrier`."""
    if job().size == 1:
        return [data]
    framed = len(data).to_bytes(8, "little") + data
    rounds = [_exchange(framed, 0, _FIRST_ROUND_BYTES)]
    ends = [8 + int.from_bytes(row[:8].tobytes(), "little") for row in rounds[0]]
    # Each size of round is compiled, so there are few.
    size = min(1 << (max(ends) - 1).bit_length(), _LARGEST_ROUND_BYTES)
    rounds += [_exchange(framed, at, size) for at in range(_FIRST_ROUND_BYTES, max(ends), size)]
    return [row[8:end].tobytes() for row, end in zip(np.hstack(rounds), ends, strict=True)]


def _exchange(data: bytes, start: int, size: int) -> np.ndarray:
    mine = np.frombuffer(data[start : start + size].ljust(size, b"\0"), np.uint8)
    try:
        return _all_gather()(mine)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise BrokenJobError(f"another trainer of the job has gone: {error}") from None


def gather(content: Any) -> list[Any]:
    """`gather_bytes`, for what JSON can hold."""
    if job().size == 1:
        return [content]
    return [json.loads(data) for data in gather_bytes(json.dumps(content).encode())]


def register_step(helper: Helper) -> str:
    """Name a step that the processes take together. They must register theirs in one order."""
    reason = f"a step of program {len(_helpers)}"
    _helpers[reason] = helper
    return reason


def begin_step(step: str, content: Any) -> list[Message]:
    """Start a step. A process that has come for some other reason helps with it, and waits on."""
    messages = [Message(*message) for message in gather([step, content])]
    if any(message.reason != step and message.reason in _helpers for message in messages):
        raise _out_of_step(messages)
    return messages


def barrier(reason: str, content: Any = None) -> list[Any]:
    """Wait until all processes have come for this `reason`, and return what each has brought.

    Meanwhile take part, with no data, in the steps of those that still have batches.
    """
    while True:
        messages = [Message(*message) for message in gather([reason, content])]
        reasons = {message.reason for message in messages}
        if reasons == {reason}:
            return [message.content for message in messages]
        if len(steps := reasons & _helpers.keys()) != 1:
            raise _out_of_step(messages)
        _helpers[steps.pop()](messages)


def _out_of_step(messages: Sequence[Message]) -> FluidError:
    places = "; ".join(f"trainer {i} is at {message.reason}" for i, message in enumerate(messages))
    return FluidError(f"the trainers are doing different things: {places}")
