"""Who owns an array.

What a caller passes in is borrowed until the call returns, and what it gets back is its own. A
scope alone owns its buffers, so a step may overwrite them; it does so under the scope's lock, and
with signal handlers held back until the scope has the new values.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps these ten times slower
import signal
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_SIGNALS = [
    number.value
    for number in signal.Signals
    if number.name in ("SIGINT", "SIGTERM", "SIGALRM", "SIGHUP", "SIGUSR1", "SIGUSR2")
]


class FairLock:
    """A reentrant lock that a training loop cannot keep by taking it again at once."""

    def __init__(self) -> None:
        self._lock: Any = threading.RLock()
        self._queue = threading.RLock()

    def __call__(self) -> Any:
        """The lock for a `with`. Being built in, it is released whenever Ctrl-C comes."""
        if not self._lock._is_owned():
            with self._queue, self._lock:
                pass
        return self._lock


class HeldSignals:
    """From `hold` to the end of the `with`, Python's signal handlers wait."""

    def __init__(self) -> None:
        self._handlers: dict[int, Callable[..., Any]] = {}
        self._received: list[tuple[int, Any]] = []

    def hold(self) -> None:
        if not self._handlers and threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if callable(handler := _signal.getsignal(number)):
                    self._handlers[number] = handler
                    _signal.signal(number, lambda *arguments: self._received.append(arguments))

    def __enter__(self) -> HeldSignals:
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in reversed(self._handlers.items()):
            _signal.signal(number, handler)
        for number, frame in self._received:
            self._handlers[number](number, frame)


def host_copy(value: Any) -> Any:
    """`value`, with NumPy arrays that nobody else holds."""
    return jax.tree.map(lambda x: np.array(x) if isinstance(x, np.ndarray) else x, value)


def read_only_copy(value: Any) -> Any:
    """`value`, such that nobody can change it: a copy, unless that holds already."""

    def freeze(array: Any) -> Any:
        base = array
        while isinstance(base, np.ndarray) and not base.flags.writeable:
            base = base.base
        if isinstance(base, np.ndarray | list):
            array = np.array(array)
            array.flags.writeable = False
        return array

    return jax.tree.map(freeze, value, is_leaf=lambda x: isinstance(x, list))


def give_up(value: Any) -> None:
    """Make arrays that are ours alone read-only, which spares them a `read_only_copy`."""
    for array in jax.tree.leaves(value):
        while isinstance(array, np.ndarray):
            array.flags.writeable, array = False, array.base
