"""One process of a job: it waits for those that are slow, and stops when one is gone."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import NoReturn

from fluidjax.errors import FluidError
from fluidjax.parallel.job import Job, host_and_port
from fluidjax.parallel.roster import Roster

SILENCE = "FLUIDJAX_SILENCE_SECONDS"
# JAX's coordinator runs in this one, which is also the one that saves.
LEADER = "trainer 0"

_FAILURE, _FINISHED = "failure", "finished"
_BEAT, _POLL, _PARTING = 1.0, 0.05, 3.0  # seconds


def silence_seconds() -> int:
    """How long a machine may fail to answer before its processes are taken for dead."""
    text = os.environ.get(SILENCE, "30")
    if not text.isdecimal() or int(text) < 2:
        raise FluidError(f"{SILENCE} must be a whole number of 2 or more, not {text!r}")
    return int(text)


class Member:
    """Joins a job, and returns once all its processes have, however late they are.

    Args:
        brings: What the others find in `notes` under its name.

    Attributes:
        host: The address at which the others can reach it.
    """

    def __init__(self, name: str, job: Job, brings: bytes = b"") -> None:
        self.name, self.silence, self._pid = name, silence_seconds(), os.getpid()
        self.trainers = [f"trainer {index}" for index in range(job.size)]
        self.servers = [f"server {index}" for index in range(len(job.servers))]
        self._first, self._is_follower = [*self.servers, LEADER][0], name in self.trainers[1:]
        self._progress, self._lost = 0, list[str]()
        self._waiting: _Wait | None = None
        self._failed, self._exiting = threading.Event(), threading.Lock()
        described = f"{job.size} trainer(s) and {len(job.servers)} server(s)"
        self._roster = Roster(name, described, self.silence, self._on_change, self._on_loss)
        self.notes, self.post = self._roster.notes, self._roster.post
        self.host = self._connect(job)
        threading.Thread(target=self._watch, daemon=True).start()
        self.post(name, brings)
        self.wait_for([*self.servers, *self.trainers], "to start")

    def _connect(self, job: Job) -> str:
        first, address = self._first, [*job.servers, *job.endpoints][0]
        if self.name == first:
            self._roster.keep(address)
            return host_and_port(address)[0]
        wait = _Wait(self.name, "to start", self.silence)
        while (facing := self._roster.sign(first, address)) is None:
            wait.report([f"{first} at {address}"])
            time.sleep(4 * _POLL)
        own = job.endpoints[job.index] or os.environ.get("PADDLE_CURRENT_ENDPOINT")
        return host_and_port(own)[0] if own else facing

    def wait_for(self, keys: Sequence[str], where: str) -> None:
        """Until there is a note under each of the keys."""
        wait = _Wait(self.name, where, self.silence)
        while absent := [key for key in keys if key not in self.notes]:
            wait.report(absent)
            time.sleep(_POLL)

    @contextlib.contextmanager
    def waiting(self, where: str) -> Iterator[None]:
        """Around something that all the trainers do together, and in one order."""
        outer, self._progress = self._waiting, self._progress + 1
        self._waiting = _Wait(self.name, where, self.silence)
        try:
            yield
        finally:
            self._waiting = outer

    def _watch(self) -> None:
        posted = 0
        while not self._failed.wait(_BEAT):
            if posted != (posted := self._progress):
                self.post(f"{self.name} is at", b"%d" % posted)
            if wait := self._waiting:
                at = {name: int(self.notes.get(f"{name} is at", 0)) for name in self.trainers}
                wait.report([name for name in self.trainers if at[name] < posted])
        time.sleep(_BEAT)  # It may have an error of its own to report.
        # The leader goes last and, unless it is stuck, may have a save to finish.
        for _ in range(self.silence if self.name == LEADER else 0):
            wait = self._waiting
            time.sleep(_BEAT)
            if wait and wait is self._waiting:
                break
        self._stop()

    def _on_change(self, key: str) -> None:
        if key == _FAILURE:
            self._failed.set()
        # With the first process, news of the leader is lost too.
        elif key in (f"{LEADER} is lost", f"{self._first} is lost") and self._is_follower:
            self._stop()  # before JAX notices, and aborts

    def _on_loss(self, name: str) -> None:
        if _FINISHED in self.notes:
            return
        # A machine takes several with it. Those that stop for that reason have said so.
        if f"{name} is stopping" not in self.notes and (self._lost or _FAILURE not in self.notes):
            self._lost.append(name)
            causes = (f"{lost} has died or been cut off" for lost in self._lost)
            self.post(_FAILURE, ", and ".join(causes).encode())
        self.post(f"{name} is lost", b"")

    def failure(self) -> str | None:
        """What has broken the job. A collective may fail a moment before that is known."""
        return self.notes[_FAILURE].decode() if self._failed.wait(_PARTING) else None

    def leave(self) -> None:
        """Say that all the trainers have come to their end, so that none is missed."""
        self.post(_FINISHED, b"")

    def stay_to_the_end(self) -> None:
        while _FINISHED not in self.notes:
            time.sleep(4 * _POLL)

    def _stop(self) -> NoReturn:
        self._exiting.acquire()
        cause = self.notes[_FAILURE].decode()
        print(f"{self.name} is stopping, because {cause}", file=sys.stderr)
        self.post(f"{self.name} is stopping", b"")
        _exit(1)

    def abandon(self, status: int) -> NoReturn:
        """Tell the others, and exit without the barrier that JAX would wait at."""
        if os.getpid() == self._pid:
            self._exiting.acquire()
            if _FAILURE not in self.notes:
                self.post(_FAILURE, f"{self.name} exited with status {status}".encode())
            self.post(f"{self.name} is stopping", b"")
            if self.name == LEADER:
                time.sleep(1.5 * _BEAT)  # The others must go before their coordinator does.
        _exit(status)


def _exit(status: int) -> NoReturn:
    """From any thread. The main one may be stuck in a collective."""
    logging.shutdown()
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


class _Wait:
    """Says for whom a process is waiting, at longer and longer intervals."""

    def __init__(self, name: str, where: str, seconds: float) -> None:
        self._name, self._where, self._due, self._since = name, where, seconds, time.monotonic()

    def report(self, awaited: Sequence[str]) -> None:
        if awaited and (waited := time.monotonic() - self._since) >= self._due:
            self._due = waited + min(waited, 600)
            whom = " and ".join(awaited)
            message = f"{self._name} has waited {waited:.0f} seconds for {whom} {self._where}"
            print(message, file=sys.stderr, flush=True)
