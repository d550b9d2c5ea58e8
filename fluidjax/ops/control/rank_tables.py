"""The ops that DynamicRNN is made of.

Fluid sorts sequences by length, and shrinks the batch as they end. Here the batch keeps its size,
and a count says how many of its rows are still real, so that every step has the same shapes.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.checks import check
from fluidjax.ops.control.entries import Entries, below_level, num_entries, simplest
from fluidjax.ops.registry import op
from fluidjax.ops.rows import as_ragged
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec, like_x, one_count
from fluidjax.values import Ragged
from fluidjax.values.arrays import resize_rows
from fluidjax.values.tagged import Bounded
from fluidjax.values.tensor_array import StackedArray


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class RankTable:
    """The sequences of one level, longest first.

    Attributes:
        source: The LoD down to that level. Its values are empty rows, one for each item.
    """

    order: Array
    source: Ragged

    @property
    def ranks(self) -> Array:
        return jnp.argsort(self.order)

    @property
    def sequences(self) -> Ragged:
        return below_level(self.source, len(self.source.offsets) - 1)

    def alive(self, step: Array) -> Array:
        """How many sequences have an item at `step`."""
        return jnp.sum(self.source.lengths > step, dtype=np.int32)


@op("lod_rank_table", contents={"X": "shape"})
def lod_rank_table(x: Ragged, *, level: int = 0) -> RankTable:
    if level >= len(x.offsets):
        raise ValueError(f"there is no level {level} in a LoD of {len(x.offsets)}")
    items = jnp.zeros((x.sizes[level + 1], 0), bool)
    source = Ragged(items, x.offsets[: level + 1], x.bounds[: level + 1], x.count)
    return RankTable(jnp.argsort(-jnp.asarray(source.lengths), stable=True), source)


@op("max_sequence_len", inputs="RankTable", shape=one_count)
def max_sequence_len(table: RankTable) -> Bounded:
    longest = jnp.max(table.source.lengths, initial=0).astype(int).reshape(1)
    return Bounded(longest, table.source.bounds[-1])


def _dealt_shape(op: OpSignature) -> OutputSpecs:
    """Dealing sequences out by step takes a LoD level away, and collecting them gives it back."""
    change = {"lod_tensor_to_array": -1, "array_to_lod_tensor": 1}.get(op.type, 0)
    return {"Out": Spec(op["X"].shape, op["X"].dtype, max(op["X"].lod_level + change, 0))}


@op("lod_tensor_to_array", inputs="X RankTable", shape=_dealt_shape)
def lod_tensor_to_array(x: Ragged | Array, table: RankTable) -> StackedArray:
    """Item t holds the t-th item of every sequence that has one."""
    x, depth = as_ragged(x), len(table.source.offsets)
    items = below_level(x, min(depth, len(x.offsets)))
    have, want = num_entries(items), table.source.num_rows
    check(have == want, "the input has {} items, but the rank table covers {}", have, want)
    starts, entries = jnp.asarray(table.source.starts)[table.order], Entries.of(items)
    steps = jnp.arange(max(table.source.bounds[-1], 1), dtype=np.int32)
    stack = jax.vmap(lambda step: entries.take(starts + step, table.alive(step)))(steps)
    return StackedArray(stack, max_sequence_len(table).value[0], steps.shape[0])


@op("array_to_lod_tensor", inputs="X RankTable", shape=_dealt_shape)
def array_to_lod_tensor(array: Any, table: RankTable) -> Ragged:
    source, stack = table.source, as_ragged(array.stacked(max(array.capacity, 1)).stack)
    steps, *_ = stack.values.shape
    sizes = [*(level.shape[1] - 1 for level in stack.offsets), stack.values.shape[1]]
    levels = [
        ((level[:, :-1] + below * jnp.arange(steps)[:, None]).ravel(), jnp.diff(level).ravel())
        for level, below in zip(stack.offsets, sizes[1:], strict=True)
    ]
    rows = stack.values.reshape(steps * sizes[-1], *stack.values.shape[2:])
    index = source.positions * sizes[0] + table.ranks[source.sequence_ids]
    items = Entries(rows, levels, stack.bounds).take(index, source.num_rows)
    offsets, bounds = source.offsets + items.offsets, source.bounds + items.bounds
    return Ragged(items.values, offsets, bounds, source.count)


@op("shrink_rnn_memory", inputs="X I RankTable", shape=like_x)
def shrink_rnn_memory(x: Ragged | Array, step: Array, table: RankTable) -> Ragged:
    """The entries of the sequences that are still running."""
    x, alive = as_ragged(x), table.alive(step.reshape(()))
    have = num_entries(x)
    check(have >= alive, "the memory has {} entries, but {} sequences need one", have, alive)
    offsets, end = [], alive
    for level in map(jnp.asarray, x.offsets):
        end = level[end]
        offsets.append(jnp.minimum(level, end))
    return Ragged(x.values, tuple(offsets), x.bounds, alive)


def _permuted(x: Ragged | Array, index: Array, table: RankTable) -> Ragged | Array:
    x, sequences = as_ragged(x), table.sequences
    have, want = num_entries(x), num_entries(sequences)
    check(have == want, "the input has {} entries, but the rank table has {}", have, want)
    if not x.offsets:
        x = x.with_values(resize_rows(x.values, index.size))
    return simplest(Entries.of(x).take(index, sequences.count))


@op("reorder_lod_tensor_by_rank", inputs="X RankTable", shape=_dealt_shape)
def reorder_lod_tensor_by_rank(x: Ragged | Array, table: RankTable) -> Ragged | Array:
    return _permuted(x, table.order, table)


@op("reorder_lod_tensor_by_rank_grad", inputs="X RankTable")
def reorder_lod_tensor_by_rank_grad(x: Ragged | Array, table: RankTable) -> Ragged | Array:
    return _permuted(x, table.ranks, table)
