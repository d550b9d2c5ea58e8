"""Bounded caches in memory and on disk, and the count of compilations."""

import collections
import contextlib
import dataclasses
import functools
import gc
import hashlib
import itertools
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Generic, TypeVar

import jax

Value = TypeVar("Value")

NO_CACHE = "FLUIDJAX_NO_CACHE"
_CACHE_BYTES = 2**30
_EVICTIONS_PER_SWEEP = 64
_evictions = itertools.count(1)
_frozen_functions: list[Any] = []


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
    for function in (*_frozen_functions, *_library_functions()):
        function.clear_cache()


def _library_functions() -> list[Any]:
    jitted: Any = type(jax.jit(lambda: None))
    functions = [x for x in gc.get_objects() if type(x) is jitted]
    return [x for x in functions if str(getattr(x, "__module__", "")).startswith("jax.")]


def freeze_objects() -> None:
    """Hide all that exists from the collector, which walks JAX's modules many times over."""
    _frozen_functions.extend(_library_functions())  # `gc.get_objects` will no longer list them
    gc.freeze()


@dataclasses.dataclass(frozen=True)
class Entry:
    """A file in the user's cache. One that is missing, damaged or unwritable costs only time."""

    kind: str
    key: str

    @classmethod
    def of(cls, kind: str, *about: object) -> "Entry":
        return cls(kind, hashlib.sha256(repr(about).encode()).hexdigest())

    def read(self) -> bytes | None:
        with contextlib.suppress(OSError):
            if folder := cache_folder(self.kind):
                data = (folder / self.key).read_bytes()
                with contextlib.suppress(OSError):  # A deployed cache may be read-only.
                    os.utime(folder / self.key)
                return data[32:] if hashlib.sha256(data[32:]).digest() == data[:32] else None
        return None

    def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            if folder := cache_folder(self.kind):
                with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                    draft.write(hashlib.sha256(data).digest() + data)
                os.replace(draft.name, folder / self.key)
                trim(folder)


def cache_folder(name: str) -> Path | None:
    """A folder in the user's cache, unless caching is off or there is no such place."""
    if os.environ.get(NO_CACHE, "0") not in ("", "0"):
        return None
    try:
        chosen = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
        usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
        folder = Path(chosen or Path.home() / usual, "fluidjax", name)
        folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds machine code
    except (OSError, RuntimeError):  # no home, or a read-only one
        return None
    return folder


def trim(folder: Path, limit: int = _CACHE_BYTES) -> None:
    """Delete the oldest files of `folder` until `limit` bytes remain."""
    files = [(entry.stat(), entry.path) for entry in os.scandir(folder) if entry.is_file()]
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        limit -= status.st_size
        if limit < 0:
            os.unlink(path)


_counts = collections.Counter[str]()
_counting = threading.Lock()


def count_compilation(*, from_disk: bool = False) -> None:
    with _counting:
        _counts["read" if from_disk else "compiled"] += 1


def compilation_count() -> int:
    """How many times this process has compiled a program, or a part of one."""
    return _counts["compiled"]


def cache_hit_count() -> int:
    """How many times it has read one from fluidjax's cache on disk instead."""
    return _counts["read"]
