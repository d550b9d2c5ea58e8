"""The processes of a job: joining them, and what they tell each other besides tensors."""

import atexit
import contextlib
import functools
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from fluidjax.errors import FluidError
from fluidjax.parallel.coordination import free_port, start_jax
from fluidjax.parallel.job import JOINED, ROLE, SERVERS, Job, endpoint_of
from fluidjax.parallel.members import Member
from fluidjax.parallel.replicas import AXIS, Replicas
from fluidjax.runtime.places import keep_to_selected_gpus

_FIRST_ROUND_BYTES, _LARGEST_ROUND_BYTES = 2**12, 2**24
# The first byte of what a process brings to a gather.
_CONTENT, _REQUEST = b"c", b"r"
_END_OF_PASS = "the end of a pass"
_COORDINATOR = "JAX's coordinator"


class BrokenJobError(FluidError):
    """Another process has gone, perhaps in the middle of a step."""


class Message(NamedTuple):
    """What a process brings to a barrier: why it came, and anything that JSON can hold."""

    reason: str
    content: Any


# Takes part in another process's step, given the messages with which it began.
Helper: TypeAlias = Callable[[Sequence[Message]], object]

_job: Job | None = None
_expected: Job | None = None
_member: Member | None = None
_thread: int | None = None  # the one that last spoke for this process
_helpers: dict[str, Helper] = {}
_services: dict[str, Callable[..., bytes]] = {}


def job() -> Job:
    """This process's job, which it joins if need be."""
    if _expected is not None and _expected != _job:
        return join(_expected)
    # Where there are servers, only the script knows whether it is going to use them.
    has_servers = os.environ.get(SERVERS) and ROLE in os.environ
    return _job or join(Job() if has_servers else Job.from_environment())


def expect(wanted: Job) -> None:
    """Join this job when one is first needed. A script may only be building programs."""
    global _expected
    _expected = wanted


def member() -> Member:
    job()
    assert _member is not None
    return _member


def join(wanted: Job) -> Job:
    """Connect to the other processes, waiting for those that have not started."""
    global _job, _expected, _member
    _expected = None
    if _job is not None and (wanted.is_alone or not _job.is_alone):
        if (_job.index, _job.size, _job.servers) != (wanted.index, wanted.size, wanted.servers):
            raise FluidError(f"this process already belongs to {_job}, so cannot join {wanted}")
        return _job
    if wanted.is_alone:
        _job = wanted
        return wanted
    _member = me = Member(f"trainer {wanted.index}", wanted)
    _job, os.environ[JOINED] = wanted, "1"
    try:
        keep_to_selected_gpus()
        if wanted.size > 1:
            if wanted.index == 0:
                me.post(_COORDINATOR, endpoint_of(me.host, free_port(me.host)).encode())
            me.wait_for([_COORDINATOR], "to start")
            coordinator = me.notes[_COORDINATOR].decode()
            start_jax(coordinator, me.host, wanted.index, wanted.size)
    finally:
        atexit.register(_leave)
    if wanted.size > 1:
        connect(_messengers())
    return wanted


def connect(replicas: Replicas) -> None:
    """The first collective of some devices gives latecomers little time: make it with all here."""
    with _stdout_to_stderr(), together("to connect"):
        total = replicas.compile(lambda x: jax.lax.psum(x, AXIS))
        jax.block_until_ready(total(np.zeros(len(replicas.local), np.float32)))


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


def finish() -> None:
    """Say that this trainer has no more steps to take, and help the others to the end of theirs."""
    barrier("the end", False)


def _leave() -> None:
    """Help the others to their end or, after a failure, go at once so that they notice."""
    if not hasattr(sys, "last_value"):
        try:
            while not all(barrier("the end", True)):
                pass
            member().leave()
            return
        except Exception as error:
            print(f"trainer {job().index} is leaving a broken job: {error}", file=sys.stderr)
    abandon()


def abandon(status: str | int = 1) -> None:
    """Exit now, if this is one of several processes, and tell them. It would wait for them."""
    if _member is not None:
        if not isinstance(status, int):
            print(status, file=sys.stderr)
        _member.abandon(status if isinstance(status, int) else 1)


@contextlib.contextmanager
def together(where: str) -> Iterator[None]:
    """Around collectives: says for whom they wait, and whose fault it is if they break."""
    global _thread
    _thread, me = threading.get_ident(), member()
    try:
        with me.waiting(where):
            yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if isinstance(error, FluidError) or not (cause := me.failure()):
            raise
        raise BrokenJobError(f"the job has ended, because {cause}") from None


def _messengers() -> Replicas:
    """The first CPU device of each process."""
    everyone = tuple(jax.local_devices(index, "cpu")[0] for index in range(job().size))
    return Replicas((everyone[job().index],), everyone)


@functools.cache
def _all_gather() -> Callable[[np.ndarray], np.ndarray]:
    gathered = _messengers().compile(lambda part: jax.lax.all_gather(part, AXIS))
    return lambda data: np.asarray(gathered(data[None]).addressable_data(0))[0]


def gather_bytes(data: bytes, where: str = "to catch up") -> list[bytes]:
    """Every process's `data`. They must all be at this same call: see `barrier`."""
    if job().size == 1:
        return [data]
    while True:
        parts = _gather(_CONTENT + data, where)
        if _serve_first(parts) is None:
            return [part[1:] for part in parts]


def service(function: Callable[..., bytes]) -> Callable[..., list[bytes]]:
    """A call that one process makes alone, and that gives the result of `function` in each.

    The others answer when they next come to a step, a barrier or their exit.
    """
    _services[function.__name__] = function

    def request(*arguments: Any) -> list[bytes]:
        if threading.get_ident() != _thread:
            raise FluidError("only the thread that trains can read what other trainers hold")
        asked = _REQUEST + json.dumps([function.__name__, arguments]).encode()
        while True:
            served = _serve_first(_gather(asked, "to come to a step or a barrier"))
            if served and served[0] == job().index:
                return served[1]

    return request


def _serve_first(parts: Sequence[bytes]) -> tuple[int, list[bytes]] | None:
    """The first process that has brought a request, and everyone's answer to it."""
    for index, part in enumerate(parts):
        if part.startswith(_REQUEST):
            name, arguments = json.loads(part[1:])
            return index, _gather(_services[name](*arguments), "to answer")
    return None


def _gather(data: bytes, where: str) -> list[bytes]:
    framed = len(data).to_bytes(8, "little") + data
    with together(where):
        rounds = [_exchange(framed, 0, _FIRST_ROUND_BYTES)]
        ends = [8 + int.from_bytes(row[:8].tobytes(), "little") for row in rounds[0]]
        # Each size of round is compiled, so there are few.
        rest = max(ends) - _FIRST_ROUND_BYTES
        size = min(max(1 << (rest - 1).bit_length(), _FIRST_ROUND_BYTES), _LARGEST_ROUND_BYTES)
        rounds += [_exchange(framed, at, size) for at in range(_FIRST_ROUND_BYTES, max(ends), size)]
    return [row[8:end].tobytes() for row, end in zip(np.hstack(rounds), ends, strict=True)]


def _exchange(data: bytes, start: int, size: int) -> np.ndarray:
    return _all_gather()(np.frombuffer(data[start : start + size].ljust(size, b"\0"), np.uint8))


def gather(content: Any, where: str = "to catch up") -> list[Any]:
    """`gather_bytes`, for what JSON can hold."""
    if job().size == 1:
        return [content]
    return [json.loads(data) for data in gather_bytes(json.dumps(content).encode(), where)]


def register_step(helper: Helper) -> str:
    """Name a step that the processes take together. They must register theirs in one order."""
    reason = f"a step of program {len(_helpers)}"
    _helpers[reason] = helper
    return reason


def begin_step(step: str, content: Any) -> list[Message]:
    """Start a step. A process that has come for some other reason helps with it, and waits on."""
    messages = [Message(*message) for message in gather([step, content], f"at {step}")]
    if any(message.reason != step and message.reason in _helpers for message in messages):
        raise _out_of_step(messages)
    return messages


def barrier(reason: str, content: Any = None) -> list[Any]:
    """Wait until all processes have come for this `reason`, and return what each has brought.

    Meanwhile take part, with no data, in the steps of those that still have batches.
    """
    while True:
        messages = [Message(*message) for message in gather([reason, content], f"at {reason}")]
        reasons = {message.reason for message in messages}
        if reasons == {reason}:
            return [message.content for message in messages]
        _help(messages, may_wait=_END_OF_PASS in reasons and not reasons & _helpers.keys())


def end_pass() -> None:
    """Help with the others' steps until none has a batch left. Some may make more passes."""
    while True:
        messages = [Message(*m) for m in gather([_END_OF_PASS, None], f"at {_END_OF_PASS}")]
        if not any(message.reason in _helpers for message in messages):
            return
        _help(messages)


def _help(messages: Sequence[Message], *, may_wait: bool = False) -> None:
    if len(steps := {message.reason for message in messages} & _helpers.keys()) == 1:
        _helpers[steps.pop()](messages)
    elif not may_wait:
        raise _out_of_step(messages)


def _out_of_step(messages: Sequence[Message]) -> FluidError:
    places = "; ".join(f"trainer {i} is at {message.reason}" for i, message in enumerate(messages))
    return FluidError(f"the trainers are doing different things: {places}")
