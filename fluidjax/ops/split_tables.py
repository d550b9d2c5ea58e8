"""Reading and updating a table whose rows are split among the devices. A pass inserts these ops.

The devices take `run` rows each, in turn. Ids and rows travel by all-to-all, whose size is fixed,
so they go in as many rounds as the batch needs: an id that is repeated costs nothing more.
"""

import dataclasses
import functools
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

# Ids that are all different and evenly spread take this many rounds. Fewer send more padding.
_ROUNDS = 3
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
        entries: For each round, the position of each row that it carries, owner by owner.
    """

    def __init__(self, rows: Array, layout: _Layout) -> None:
        count, devices = len(rows), layout.devices
        each = min(count, max(-(-count // (devices * _ROUNDS)), _SMALLEST_ROUND))
        most = -(-min(count, layout.shard_rows) // each)
        owners = layout.owner(rows).astype(np.int32)
        queues = jnp.cumsum(owners[:, None] == np.arange(devices, dtype=np.int32), 0, np.int32)
        places = jnp.take_along_axis(queues, owners[:, None], 1, mode="clip")[:, 0] - 1
        entries = jnp.full((most, devices, each), count, np.int32)
        entries = entries.at[places // each, owners, places % each].set(
            jnp.arange(count, dtype=np.int32), mode="drop"
        )
        self.entries, self._layout = entries.reshape(most, -1), layout
        self._rounds = lax.pmax(-(-queues[-1].max() // each), layout.axis_name)
        self._places = layout.in_shard(rows)

    def deliver(self, step: Callable[[Array, Array, Any], Any], start: Any) -> Any:
        """Fold `step(round, rows, result)` over the rows of this shard that each round names."""

        def one_round(index: Array, result: Any) -> Any:
            nothing = self._layout.shard_rows
            named = self._places.at[self.entries[index]].get(mode="fill", fill_value=nothing)
            return step(index, self._layout.swap(named), result)

        return lax.fori_loop(np.int32(0), self._rounds, one_round, start)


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

    def answer(index: Array, asked: Array, found: Array) -> Array:
        answers = layout.swap(jnp.take(shard, asked, 0, mode="clip"))
        return found.at[post.entries[index]].set(answers, mode="drop")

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

    def receive(index: Array, rows: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        sent = layout.swap(jnp.take(values, post.entries[index], 0, mode="fill", fill_value=0))
        return so_far[0].at[index].set(rows), so_far[1].at[index].set(sent)

    nothing = jnp.full(post.entries.shape, layout.shard_rows, layout.in_shard(x.rows).dtype)
    zeros = jnp.zeros((*nothing.shape, *values.shape[1:]), values.dtype)
    rows, values = post.deliver(receive, (nothing, zeros))
    return SparseRows(rows.ravel(), lax.collapse(values, 0, 2), layout.shard_rows)
