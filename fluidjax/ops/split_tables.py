"""Reading and updating a table whose rows are split among the devices. A pass inserts these ops.

The devices take `run` rows each, in turn. Ids and rows travel by all-to-all, whose size is fixed.
So a step has a few sizes to choose from, and repeats the largest if one owner has most of the ids.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check_index
from fluidjax.ops.collectives import num_devices, psum
from fluidjax.ops.data_parallel import share_checks
from fluidjax.ops.embedding import NO_PADDING, lookup_table_grad
from fluidjax.ops.registry import op
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import per_row
from fluidjax.values.ragged import values_of
from fluidjax.values.sparse import first_occurrences

_SMALLEST_ROUND = 64

table_op = functools.partial(op, internal=True)


@dataclasses.dataclass(frozen=True)
class _Layout:
    height: int
    run: int
    axis_name: str

    @property
    def devices(self) -> int:
        return num_devices(self.axis_name)

    @property
    def shard_rows(self) -> int:
        return -(-self.height // self.devices)

    def owner(self, rows: Array) -> Array:
        return jnp.where(rows < self.height, rows // self.run % self.devices, self.devices)

    def in_shard(self, rows: Array) -> Array:
        """In 32 bits if those will do, since this is what travels."""
        places = rows // (self.run * self.devices) * self.run + rows % self.run
        return places.astype(np.int32) if self.shard_rows < 2**31 - 1 else places

    def swap(self, x: Array) -> Array:
        """Send each device its part of `x`, and join those that come back."""
        swapped: Array = lax.all_to_all(x, self.axis_name, 0, 0, tiled=True)
        return swapped


class _Post:
    """The rounds in which some different rows reach their owners.

    Attributes:
        queues: For each owner, the positions of its rows, and then positions out of range.
    """

    def __init__(self, rows: Array, layout: _Layout) -> None:
        count, devices = len(rows), layout.devices
        even, longest = count / devices, min(count, layout.shard_rows)
        # Evenly spread ids all but never overflow this, so one round is the rule.
        largest = min(longest, math.ceil(even + 5 * math.sqrt(even)))
        self._sizes = [largest, *(n for n in (largest // 2, largest // 4) if n >= _SMALLEST_ROUND)]
        owners = layout.owner(rows).astype(np.int32)
        lengths = jnp.cumsum(owners[:, None] == np.arange(devices, dtype=np.int32), 0, np.int32)
        places = jnp.take_along_axis(lengths, owners[:, None], 1, mode="clip")[:, 0] - 1
        empty = jnp.full((devices, -(-longest // largest) * largest), count, np.int32)
        self.queues = empty.at[owners, places].set(jnp.arange(count, dtype=np.int32), mode="drop")
        self._needed = lax.pmax(lengths[-1].max(), layout.axis_name)
        self._places, self._layout = layout.in_shard(rows), layout

    def deliver(self, step: Callable[[Array, Array, Array, Any], Any], result: Any) -> Any:
        """Fold `step(offset, positions, rows, result)` over rounds of the least size that fits.

        `positions` is the part of the queues from `offset`, and `rows` those of this shard that
        the devices have named in theirs.
        """

        def one_round(size: int, index: Array, result: Any) -> Any:
            positions = lax.dynamic_slice_in_dim(self.queues, index * size, size, 1)
            named = self._places.at[positions].get(mode="fill", fill_value=self._layout.shard_rows)
            return step(index * size, positions, self._layout.swap(named), result)

        left = self._needed
        for size, smaller in zip(self._sizes, [*self._sizes[1:], 0], strict=True):
            rounds = jnp.where(left > smaller, -(-left // size), 0)
            result = lax.fori_loop(np.int32(0), rounds, functools.partial(one_round, size), result)
            left = jnp.where(left > smaller, 0, left)
        return result


@table_op("list_rows", inputs="Ids*", outputs="Rows Places*")
def list_rows(
    ids: list[Ragged | Array], *, height: int, padding_idx: int = NO_PADDING
) -> tuple[Array, list[Any]]:
    """All the ids as one list, with `height` for padding, and the place of each in that list."""
    rows, real, places, start = [], [], [], 0
    for one in ids:
        values = values_of(one)
        if not jnp.issubdtype(values.dtype, jnp.integer):
            raise ValueError("Ids must be integers")
        mask = per_row(one.mask, values) if isinstance(one, Ragged) else True
        rows.append(values.ravel().astype(int))
        real.append(jnp.broadcast_to(mask, values.shape).ravel())
        place = jnp.arange(start, start + values.size, dtype=np.int32).reshape(values.shape)
        places.append(one.with_values(place) if isinstance(one, Ragged) else place)
        start += values.size
    listed, wanted = jnp.concatenate(rows), jnp.concatenate(real)
    if padding_idx != NO_PADDING:
        wanted &= listed != padding_idx
    check_index(listed, height, "id", unless=~wanted)
    return jnp.where(wanted & (listed >= 0) & (listed < height), listed, height), places


@table_op("fetch_rows", inputs="Rows Shard")
def fetch_rows(
    rows: Ragged | Array, shard: Array, *, height: int, run: int, axis_name: str = ""
) -> Array:
    """These rows of the table, from wherever they are. Padding gets zeros."""
    rows = jnp.where(rows.mask, rows.values, height) if isinstance(rows, Ragged) else rows
    found = jnp.zeros((len(rows), shard.shape[1]), shard.dtype)
    if not len(rows):
        return found
    layout, first = _Layout(height, run, axis_name), first_occurrences(rows, rows < height)
    post = _Post(jnp.where(first == jnp.arange(len(rows), dtype=np.int32), rows, height), layout)

    def answer(offset: Array, positions: Array, asked: Array, found: Array) -> Array:
        answers = layout.swap(jnp.take(shard, asked, 0, mode="clip"))
        return found.at[positions].set(answers, mode="drop")

    return jnp.take(post.deliver(answer, found), first, 0, mode="fill", fill_value=0)


@table_op("rows_gradient", inputs="Ids Out@GRAD", outputs="W@GRAD")
def rows_gradient(ids: Ragged | Array, gradient: Ragged | Array, *, height: int, width: int) -> Any:
    """The sparse gradient of a lookup, which needs only the shape of the table."""
    table: Any = jax.ShapeDtypeStruct((height, width), values_of(gradient).dtype)
    return lookup_table_grad(ids, table, gradient, is_sparse=True)


@table_op("own_rows")
def own_rows(x: SparseRows | Array, *, height: int, run: int, axis_name: str = "") -> Any:
    """This device's shard of a gradient that all have whole."""
    layout, me = _Layout(height, run, axis_name), lax.axis_index(axis_name)
    if isinstance(x, SparseRows):
        rows = jnp.where(layout.owner(x.rows) == me, layout.in_shard(x.rows), layout.shard_rows)
        return SparseRows(rows, x.values, layout.shard_rows)
    places = jnp.arange(layout.shard_rows)
    rows = (places // run * layout.devices + me) * run + places % run
    return jnp.take(x, rows, 0, mode="fill", fill_value=0)


@table_op("send_rows", inputs="X Active")
def send_rows(
    x: SparseRows | Array, active: Array, *, height: int, run: int, axis_name: str = ""
) -> Any:
    """This device's shard of the sum of the gradients of those that had a share of the batch."""
    # Shards are updated in place, so a failure anywhere must be known everywhere by then.
    share_checks(active, axis_name=axis_name)
    if not isinstance(x, SparseRows):
        total = psum(jnp.where(active, x, 0), axis_name)
        return own_rows(total, height=height, run=run, axis_name=axis_name)
    layout = _Layout(height, run, axis_name)
    if not len(x.rows):
        return SparseRows(x.rows, x.values, layout.shard_rows)
    rows = jnp.where(active & x.mask & (x.rows >= 0), x.rows, height)
    x = SparseRows(rows, x.values, height).summed()
    post, values = _Post(x.rows, layout), x.values

    def receive(offset: Array, positions: Array, rows: Array, so_far: Any) -> Any:
        sent = layout.swap(jnp.take(values, positions, 0, mode="fill", fill_value=0))
        return tuple(
            lax.dynamic_update_slice_in_dim(old, new, offset, 1)
            for old, new in zip(so_far, (rows, sent), strict=True)
        )

    nothing = jnp.full(post.queues.shape, layout.shard_rows, layout.in_shard(x.rows).dtype)
    zeros = jnp.zeros((*nothing.shape, *values.shape[1:]), values.dtype)
    rows, values = post.deliver(receive, (nothing, zeros))
    return SparseRows(rows.ravel(), lax.collapse(values, 0, 2), layout.shard_rows)
