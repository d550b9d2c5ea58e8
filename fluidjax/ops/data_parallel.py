"""The ops that the multi-device graph builder inserts. No saved program holds them."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.errors import OpError
from fluidjax.ops import checks
from fluidjax.ops.collectives import all_gather, broadcast, c_allreduce_sum, num_devices
from fluidjax.ops.registry import op
from fluidjax.values import SparseRows
from fluidjax.values.arrays import resize_rows


@op("divide_by_devices", inputs="X Count*", internal=True)
def divide_by_devices(x: SparseRows | Array, counts: list[Array]) -> SparseRows | Array:
    values = x.values if isinstance(x, SparseRows) else x
    values = values / math.prod(count.astype(values.dtype) for count in counts)
    return x.with_values(values) if isinstance(x, SparseRows) else values


@op("mean_over_trainers", internal=True)
def mean_over_trainers(x: SparseRows | Array, *, trainers: int) -> SparseRows | Array:
    """The transpiler leaves this for the builder to replace, unless one device does it all."""
    if trainers > 1:
        raise OpError(
            f"the program was transpiled for {trainers} trainers, but runs alone. "
            "Run its startup program first, and then this one with an Executor"
        )
    return x


@op("unless_idle", inputs="X Old Active", internal=True)
def unless_idle(new: Any, old: Any, active: Array) -> Any:
    """A device that had no share of the batch keeps its statistics."""
    is_array = hasattr(new, "shape") and new.shape == getattr(old, "shape", None)
    return jnp.where(active, new, old) if is_array else new


@op("from_first_device", internal=True)
def from_first_device(x: Array, *, axis_name: str = "") -> Array:
    return broadcast(x, axis_name=axis_name)


@op("sum_gradients", inputs="X*? Active", outputs="Out*", internal=True)
def sum_gradients(
    gradients: list[SparseRows | Array | None],
    active: Array,
    *,
    group: int = 0,
    axis_name: str = "",
) -> list[Any]:
    """Sum over the devices that had a share of the batch. Dense gradients travel as one array.

    With a `group`, each run of that many devices has sums of its own.
    """

    def total(x: Any) -> Any:
        if not group:
            return c_allreduce_sum(x, axis_name=axis_name)
        parts = jax.tree.map(lambda part: _from_group(part, group, axis_name), x)
        return parts if isinstance(x, SparseRows) else parts.reshape(group, -1).sum(0)

    # Tables are updated in place, so a failure anywhere must be known everywhere by then.
    share_checks(active, axis_name=axis_name)
    sums: list[Any] = list(gradients)
    by_dtype: dict[Any, dict[int, Array]] = {}
    for index, x in enumerate(gradients):
        if isinstance(x, SparseRows):
            rows, values = jnp.where(active, x.rows, x.height), jnp.where(active, x.values, 0)
            sums[index] = total(SparseRows(rows, values, x.height))
        elif x is not None:
            by_dtype.setdefault(x.dtype, {})[index] = x
    for dense in by_dtype.values():
        packed = jnp.where(active, jnp.concatenate([x.ravel() for x in dense.values()]), 0)
        ends = np.cumsum([x.size for x in dense.values()])
        pieces = jnp.split(total(packed), ends[:-1])
        for (index, x), piece in zip(dense.items(), pieces, strict=True):
            sums[index] = piece.reshape(x.shape)
    return sums


@op("share_checks", inputs="Active", outputs="", effects=True, internal=True)
def share_checks(active: Array, *, axis_name: str = "") -> None:
    """Make a failure on one device a failure on all."""
    if axis_name:
        checks.share(axis_name, active)


@op("take_shard", internal=True)
def take_shard(x: SparseRows | Array, *, shards: int, axis_name: str = "") -> SparseRows | Array:
    """This device's rows of `x`, of which each run of `shards` devices holds one whole."""
    size = -(-(x.height if isinstance(x, SparseRows) else len(x)) // shards)
    start = lax.axis_index(axis_name) % shards * size
    if not isinstance(x, SparseRows):
        return lax.dynamic_slice_in_dim(resize_rows(x, size * shards), start, size)
    mine = x.mask & (x.rows >= start) & (x.rows < start + size)
    return SparseRows(jnp.where(mine, x.rows - start, size), x.values, size)


@op("gather_shards", internal=True)
def gather_shards(x: Array, *, shards: int, rows: int, axis_name: str = "") -> Array:
    """The inverse of `take_shard`."""
    return resize_rows(_from_group(x, shards, axis_name), rows)


def _from_group(x: Array, size: int, axis_name: str) -> Any:
    """The rows of `x` on each of the run of `size` devices that this one is in."""
    groups: Sequence[Any] = np.arange(num_devices(axis_name)).reshape(-1, size).tolist()
    return all_gather(x, axis_name, axis_index_groups=groups, tiled=True)
