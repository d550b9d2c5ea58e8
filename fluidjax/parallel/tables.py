"""A table whose rows the devices of a job hold in turn, as a scope keeps it."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.errors import FluidError
from fluidjax.parallel import processes
from fluidjax.parallel.replicas import AXIS, Replicas
from fluidjax.values.pieces import Piecewise

_FUNCTIONS_KEPT = 16

_numbers = itertools.count()
_across_processes = weakref.WeakValueDictionary[int, "SplitTable"]()
# Others may ask for a shard after a program that this process ran alone has replaced it.
_of_scopes = weakref.WeakKeyDictionary[Any, dict[tuple[str, Replicas], "SplitTable"]]()


class SplitTable(Piecewise):
    """Row i is on device i % n. Reading rows asks the other processes for theirs.

    Attributes:
        stacked: The shards of this process's devices.
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any, replicas: Replicas) -> None:
        super().__init__(shape, dtype)
        self.replicas, self._devices = replicas, len(replicas.everyone)
        shard = (-(-shape[0] // self._devices), *shape[1:])
        zeros = replicas.compile(lambda zero: jnp.full(shard, zero))
        self.stacked = zeros(np.zeros(len(replicas.local), dtype))
        if replicas.spans_processes:  # which make theirs in the same order
            self._number = next(_numbers)
            _across_processes[self._number] = self

    def _own_rows(self, start: int, count: int) -> np.ndarray:
        shards = {shard.device: shard.data for shard in self.stacked.addressable_shards}
        with jax.enable_x64(True):
            return np.stack([_slice(shards[at], start, count) for at in self.replicas.local])

    def _read(self, start: int, stop: int) -> np.ndarray:
        first, skipped = divmod(start, self._devices)
        count = -(-stop // self._devices) - first
        if not self.replicas.spans_processes:
            shards = self._own_rows(first, count)
        elif all(parts := _rows_of_table(self._number, first, count)):
            shards = np.frombuffer(b"".join(parts), self.dtype).reshape(self._devices, count, -1)
        else:
            raise FluidError(f"trainer {parts.index(b'')} has dropped the scope with its rows")
        rows = shards.swapaxes(0, 1).reshape(-1, *self.shape[1:])
        return rows[skipped : skipped + stop - start]

    def fill(self, source: Any, senders: range) -> None:
        """Deal out the rows of `source`. The devices `senders` read a piece each at a time."""
        length, devices = self.stacked.shape[1], self._devices
        each = min(max(self.piece_rows // devices, 1), -(-length // len(senders)))
        deal, ranks = _dealer(self.replicas, senders), self.replicas.ranks
        for at in range(0, length, each * len(senders)):
            pieces = np.zeros((len(ranks), each * devices, *self.shape[1:]), self.dtype)
            for piece, rank in zip(pieces, ranks, strict=True):
                if rank in senders:
                    start = (at + senders.index(rank) * each) * devices
                    rows = source[start : start + len(piece)]
                    piece[: len(rows)] = rows
            self.stacked = deal(self.stacked, pieces, np.full(len(ranks), at))
            self.stacked.block_until_ready()  # or the pieces would pile up


@functools.partial(jax.jit, static_argnums=2)
def _slice(stacked: Array, start: int, count: int) -> Array:
    return lax.dynamic_slice_in_dim(stacked, start, count, 1)[0]


@processes.service
def _rows_of_table(number: int, start: int, count: int) -> bytes:
    table = _across_processes.get(number)
    return b"" if table is None else table._own_rows(start, count).tobytes()


@functools.lru_cache(_FUNCTIONS_KEPT)
def _dealer(replicas: Replicas, senders: range) -> Callable[..., Any]:
    def deal(shard: Array, piece: Array, at: Array) -> Array:
        by_owner = piece.reshape(-1, len(replicas.everyone), *piece.shape[1:]).swapaxes(0, 1)
        by_sender = lax.all_to_all(by_owner, AXIS, 0, 0)
        rows = lax.collapse(by_sender[senders.start : senders.stop], 0, 2)
        return shard.at[at + jnp.arange(len(rows))].set(rows, mode="drop")

    compiled: Callable[..., Any] = replicas.compile(deal, donate=[0])
    return compiled


def is_split(value: Any, replicas: Replicas) -> bool:
    return isinstance(value, SplitTable) and value.replicas == replicas


def split(scope: Any, name: str, replicas: Replicas, senders: range) -> SplitTable:
    """Replace a variable by a table with the rows that it has in the processes of `senders`."""
    source, known = scope.read(name, None), _of_scopes.setdefault(scope, {})
    table = known.get((name, replicas))
    with jax.enable_x64(True):
        if table is None or (table.shape, table.dtype) != (source.shape, source.dtype):
            table = known[name, replicas] = SplitTable(source.shape, source.dtype, replicas)
        table.fill(source if isinstance(source, Piecewise) else np.asarray(source), senders)
    scope.write(name, table, None)
    return table


def require_height(name: str, value: Any, height: int) -> None:
    if len(value.shape) != 2 or value.shape[0] != height:
        raise FluidError(f"{name!r} should have {height} rows, but its shape is {value.shape}")
