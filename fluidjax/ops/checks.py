"""Checks on values that still work under jit, where XLA would clamp a bad index in silence.

A check on known values raises at once. A check on traced values goes into the `Status` of the
enclosing `collect`, which the caller returns from the computation and inspects on the host.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.errors import OpError
from fluidjax.values.arrays import is_traced, namespace

# The number of the first failed check (0 if none), then the two integers that its message quotes.
Status: TypeAlias = Array


class Collector:
    """The checks made while tracing one computation."""

    def __init__(self, outer: Collector | None, shape_only: bool) -> None:
        self.shape_only: bool = shape_only or (outer is not None and outer.shape_only)
        self.messages: list[str] = outer.messages if outer else []
        self.where: object = outer.where if outer else ""
        self.status: Status | None = None
        self._guarded: dict[int, tuple[Array, Array]] = {}
        self._shared: Status | None = None

    def add(self, status: Status) -> None:
        earlier = self.status
        self.status = status if earlier is None else jnp.where(earlier[0] != 0, earlier, status)
        self._guarded.clear()

    def result(self) -> Status:
        """The status so far, in a fixed shape that a loop can carry."""
        return passed() if self.status is None else self.status

    def keep_if_failed(self, new: Any, old: Any) -> Any:
        """`old` if any check failed, else `new`. Values of different shapes cannot be swapped."""
        if self.status is None or self._fallback(new) is old:
            return new
        if not hasattr(new, "shape") or getattr(old, "shape", None) != new.shape:
            return new
        return jnp.where(self.status[0] == 0, new, old)

    def note_guarded(self, new: Array, old: Array) -> None:
        """Remember that `new` already equals `old` if a check has failed."""
        self._guarded[id(new)] = new, self._fallback(old)

    def _fallback(self, value: Any) -> Any:
        return self._guarded.get(id(value), (value, value))[1]


_collector: contextvars.ContextVar[Collector | None] = contextvars.ContextVar(
    "collector", default=None
)


def passed() -> Status:
    return jnp.zeros(3, int)


@contextlib.contextmanager
def collect(*, shape_only: bool = False) -> Iterator[Collector]:
    """Gather the traced checks made inside.

    The body of a `lax.scan`, `lax.cond` or `jax.vjp` that makes checks needs its own `collect`:
    return the status from the body, and pass it to `report` outside. With `shape_only`, for a
    trace that is run for its shapes alone, no check is made.
    """
    collector = Collector(_collector.get(), shape_only)
    token = _collector.set(collector)
    try:
        yield collector
    finally:
        _collector.reset(token)


def report(status: Status | None) -> None:
    """Hand the status of an inner `collect` to the enclosing one."""
    collector = _collector.get()
    if collector is not None and status is not None:
        collector.add(status)


def share(axis_name: str, counts: Any = True) -> None:
    """Give every device the first failure so far, among the devices whose checks count."""
    collector = _collector.get()
    if collector is not None and collector.status is not collector._shared:
        statuses = lax.all_gather(jnp.where(counts, collector.result(), 0), axis_name)
        collector.status = collector._shared = statuses[jnp.argmax(statuses[:, 0] != 0)]
        collector._guarded.clear()


def blame(where: object) -> None:
    """Name the op that the following checks belong to."""
    if collector := _collector.get():
        collector.where = where


def raise_if_failed(status: Any, messages: Sequence[str]) -> None:
    number, *quoted = np.asarray(status).ravel().tolist()
    if number:
        raise OpError(messages[number - 1].format(*quoted))


def check(ok: Any, message: str, *values: Any) -> None:
    """Fail unless `ok` holds everywhere.

    `message` has a `{}` for each of up to two integer `values`, which broadcast against `ok`.
    """
    collector = _collector.get()
    if collector is not None and collector.shape_only:
        return
    if ok is np.True_:
        return
    if not is_traced(ok):
        if not np.all(ok):
            quoted = [np.broadcast_to(value, np.shape(ok))[~np.asarray(ok)][0] for value in values]
            raise OpError(message.format(*quoted))
        return
    if collector is None or ok.size == 0:
        return
    where = str(collector.where).replace("{", "{{").replace("}", "}}")
    collector.messages.append(f"{where}: {message}")
    lowest = np.iinfo(passed().dtype).min
    culprits: list[Any] = [
        jnp.where(ok, lowest, jnp.asarray(value).astype(int)).max() for value in values
    ]
    number = jnp.where(ok.all(), 0, len(collector.messages))
    collector.add(jnp.stack([number, *[*culprits, 0, 0][:2]]).astype(int))


def check_index(index: Any, size: int, what: str, *, unless: Any = False) -> None:
    """Fail unless each `index` is in [0, size), or excused by `unless`."""
    ok = namespace(index, unless).logical_or((index >= 0) & (index < size), unless)
    check(ok, f"{what} {{}} is outside the range [0, {{}})", index, size)


def commit(new: Array, old: Array) -> Array:
    """The next value of some state that other updates go on to read: `old` if a check has failed.

    Without the barrier XLA would work it out again for each reader, and so have to copy `old`.
    """
    collector = _collector.get()
    kept = new if collector is None else collector.keep_if_failed(new, old)
    committed: Array = lax.optimization_barrier(kept)
    if collector is not None:
        collector.note_guarded(committed, old)
    return committed


def guarded(update: Callable[[Any], list[Array]], old: Sequence[Array]) -> list[Array]:
    """New state from a function that keeps the `old` itself, unless told that all checks passed."""
    collector = _collector.get()
    new = update(collector is None or collector.status is None or collector.status[0] == 0)
    if collector is not None:
        for pair in zip(new, old, strict=True):
            collector.note_guarded(*pair)
    return new


def update_rows(table: Array, rows: Array, values: Array, *, add: bool = False) -> Array:
    """Write or add `values` to some rows of a table, unless a check has failed.

    Rows past the end are dropped. Skipping the write here spares the step a `where` over the
    whole table, which would copy it.
    """
    collector = _collector.get()
    if collector is not None and collector.status is not None:
        rows = jnp.where(collector.status[0] == 0, rows, table.shape[0])
    target = jnp.asarray(table).at[rows]
    updated = target.add(values, mode="drop") if add else target.set(values, mode="drop")
    if collector is not None:
        collector.note_guarded(updated, table)
    return updated
