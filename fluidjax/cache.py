"""A bounded cache, and the count of compilations."""

import collections
import functools
import gc
import itertools
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import jax

Value = TypeVar("Value")

_EVICTIONS_PER_SWEEP = 64
_evictions = itertools.count(1)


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
                if next(_evictions) % _EVICTIONS_PER_SWEEP == 0:
                    _forget_library_traces()
            return value

    def values(self) -> list[Value]:
        with self._lock:
            return list(self._entries.values())


class shared_property(functools.cached_property[Value]):
    """A `cached_property` of which threads all get the same value."""

    _making = threading.RLock()

    def __get__(self, instance: Any, owner: Any = None) -> Value:  # type: ignore[override]
        with self._making:
            return super().__get__(instance, owner)  # type: ignore[no-any-return]


def _forget_library_traces() -> None:
    """JAX's own jitted functions, such as `jnp.add`, keep a trace of every shape for ever.

    `jax.clear_caches` would also drop what the user has compiled.
    """
    jitted: Any = type(jax.jit(lambda: None))
    for function in [x for x in gc.get_objects() if type(x) is jitted]:
        if str(getattr(function, "__module__", "")).startswith("jax."):
            function.clear_cache()


_compilations = 0
_counting = threading.Lock()


def count_compilation() -> None:
    global _compilations
    with _counting:
        _compilations += 1


def compilation_count() -> int:
    """How many times this process has compiled a program, or a part of one."""
    return _compilations
