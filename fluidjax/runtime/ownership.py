"""Who owns an array.

What a caller passes in is borrowed until the call returns, and what it gets back is its own. A
scope alone owns its buffers, so a step may overwrite them; it does so under the scope's lock, and
with signal handlers held back until the scope has the new values.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps these ten times slower
import os
import signal
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fluidjax.numpy_tier.rules.table import frozen

_SIGNALS = [
    number.value
    for number in signal.Signals
    if number.name in ("SIGINT", "SIGTERM", "SIGALRM", "SIGHUP", "SIGUSR1", "SIGUSR2")
]


class FairLock:
    """A reentrant lock that a training loop cannot keep by taking it again at once."""

    def __init__(self) -> None:
        self.reset()
        _locks.add(self)

    def reset(self) -> None:
        self._lock: Any = threading.RLock()
        self._queue = threading.RLock()

    def __call__(self) -> Any:
        """The lock for a `with`. Being built in, it is released whenever Ctrl-C comes."""
        if not self._lock._is_owned():
            with self._queue, self._lock:
                pass
        return self._lock


_locks = weakref.WeakSet[FairLock]()
if hasattr(os, "register_at_fork"):  # The thread that held one is not in the child.
    os.register_at_fork(after_in_child=lambda: [lock.reset() for lock in _locks])  # type: ignore[func-returns-value]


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


_snapshots: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def snapshot_of(value: Any) -> Any:
    """A scope's value on the host, with no copy. While it lives, a step copies instead."""

    def view(array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        return (
            _snapshots.setdefault(array.ctypes.data, frozen(array))
            if array.size > 1
            else np.array(array)
        )

    return jax.tree.map(view, jax.device_get(value))


class InPlace:
    """Lends a scope's tables to NumPy's scatters, and can take back what those wrote."""

    def __init__(self, before_overwriting: Callable[[], None]) -> None:
        self._before_overwriting = before_overwriting
        self._undo: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def lend(self, table: Any, places: np.ndarray) -> np.ndarray | None:
        """The table for writing at some flat positions, unless someone else can see it."""
        array = np.asarray(table)
        if isinstance(table, jax.Array) and {d.platform for d in table.devices()} == {"cpu"}:
            # JAX's arrays are immutable only by agreement, and this one is the scope's alone.
            interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
            array = np.asarray(types.SimpleNamespace(__array_interface__=interface, base=array))
        if (
            not (array.flags.writeable and array.flags.c_contiguous)
            or array.ctypes.data in _snapshots
        ):
            return None
        self._before_overwriting()
        self._undo.append((array, places, array.take(places)))
        return array

    def undo(self) -> None:
        for array, places, values in reversed(self._undo):
            array.put(places, values)

    def updated(self, table: Any, result: Any) -> Any:
        """What the scope is to keep: the table itself if that is the result, as a new object."""
        forms = (
            array.__array_interface__ | {"data": array.ctypes.data} for array, _, _ in self._undo
        )
        if (
            not isinstance(result, np.ndarray)
            or result.__array_interface__ | {"data": result.ctypes.data} not in forms
        ):
            return result
        if isinstance(table, jax.Array):
            return jax.make_array_from_single_device_arrays(table.shape, table.sharding, [table])
        return table.view()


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
