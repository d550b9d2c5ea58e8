"""The roster of a job: who has come, and the few notes that each has posted.

`jax.distributed` can say nothing before all have joined, and aborts from C++ when one has gone. So
each process keeps a connection to the first, which passes the notes on. The kernel closes it when
a process dies or is cut off, and keeps it up however busy Python is. No step's data goes this way.
"""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection

from fluidjax.errors import FluidError
from fluidjax.parallel.coordination import listen
from fluidjax.parallel.job import host_and_port

_WELCOME, _TAKEN = b"welcome", b"taken"
_GREETING_BYTES, _CONNECT_SECONDS = 2**16, 5


class Roster:
    """This process's copy of the notes.

    Args:
        job: Describes the job, in the same words in each of its processes.
        silence: After how many seconds with no answer from its machine a process is lost.
        on_change: Is called, in another thread, with the key of each note that arrives.
        on_loss: Is called there with the name of a process whose connection has ended.
    """

    def __init__(
        self,
        name: str,
        job: str,
        silence: int,
        on_change: Callable[[str], None],
        on_loss: Callable[[str], None],
    ) -> None:
        self.notes: dict[str, bytes] = {}
        self.connected: dict[str, Connection] = {}
        self._name, self._job, self._silence = name, job, silence
        self._on_change, self._on_loss = on_change, on_loss
        self._lock = threading.Lock()
        self._listener: socket.socket | None = None
        os.register_at_fork(after_in_child=self._close)

    def _close(self) -> None:
        """A forked reader would hold the connections open after its trainer had died."""
        for held in filter(None, [self._listener, *self.connected.values()]):
            held.close()

    def keep(self, endpoint: str) -> None:
        """Be the first process."""
        self._listener = listener = listen(*host_and_port(endpoint))

        def accept() -> None:
            while True:
                with contextlib.suppress(ConnectionError):
                    _in_background(self._admit, self._framed(listener.accept()[0]))

        _in_background(accept)

    def _admit(self, connection: Connection) -> None:
        try:
            name, job = connection.recv_bytes(_GREETING_BYTES).decode().split("\0")
            with self._lock:
                if job != self._job or name in self.notes or name in self.connected:
                    connection.send_bytes(_TAKEN if job == self._job else self._job.encode())
                    return
                connection.send_bytes(_WELCOME)
                for key, value in self.notes.items():
                    connection.send_bytes(_message(key, value))
                self.connected[name] = connection
        except (OSError, EOFError, ValueError):  # Launchers probe the port.
            return
        self._follow(name, connection)

    def sign(self, first: str, endpoint: str) -> str | None:
        """Try to connect to the first process. Returns this machine's address towards it.

        After a restart, the one that answers may still be that of the job before.
        """
        try:
            reached = socket.create_connection(host_and_port(endpoint), _CONNECT_SECONDS)
            host, connection = reached.getsockname()[0], self._framed(reached)
            connection.send_bytes(f"{self._name}\0{self._job}".encode())
            answer = connection.recv_bytes(_GREETING_BYTES)
        except (OSError, EOFError):
            return None
        if answer == _TAKEN:
            return None
        if answer != _WELCOME:
            raise FluidError(
                f"{self._name} belongs to a job of {self._job}, but {first} at {endpoint} to one "
                f"of {answer.decode(errors='replace')}"
            )
        self.connected[first] = connection
        _in_background(self._follow, first, connection)
        return str(host)

    def _framed(self, connected: socket.socket) -> Connection:
        connected.settimeout(None)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in {
            "TCP_NODELAY": 1,
            "TCP_KEEPIDLE": 1,
            "TCP_KEEPINTVL": 1,
            "TCP_USER_TIMEOUT": 1000 * self._silence,
        }.items():
            if hasattr(socket, option):  # Only Linux has them all.
                connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        return Connection(connected.detach())

    def _follow(self, name: str, connection: Connection) -> None:
        with contextlib.suppress(OSError, EOFError):
            while True:
                key, _, value = connection.recv_bytes().partition(b"\0")
                self.post(key.decode(), value, source=name)
        with self._lock:
            del self.connected[name]
        self._on_loss(name)

    def post(self, key: str, value: bytes, source: str | None = None) -> None:
        with self._lock:
            self.notes[key] = value
            for name, connection in self.connected.items():
                if name != source:
                    with contextlib.suppress(OSError):  # Its own thread reports the loss.
                        connection.send_bytes(_message(key, value))
        self._on_change(key)


def _message(key: str, value: bytes) -> bytes:
    return key.encode() + b"\0" + value


def _in_background(target: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, daemon=True).start()
