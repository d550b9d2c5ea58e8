"""A bounded cache, and the count of compilations."""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Cache(Generic[Value]):
    """Keeps the entries used last. Threads may share it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: collections.OrderedDict[Hashable, Value] = collections.OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            try:
                self._entries.move_to_end(key)
            except KeyError:
                pass
            else:
                return self._entries[key]
            self._entries[key] = value = make()
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
            return value


_compilations = 0
_counting = threading.Lock()


def count_compilation() -> None:
    global _compilations
    with _counting:
        _compilations += 1


def compilation_count() -> int:
    """How many times this process has compiled a program, or a part of one."""
    return _compilations
