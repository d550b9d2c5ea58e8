"""Ops that exchange values between devices.

Data parallelism sets their `axis_name`. Without one there is a single device, and nothing to do.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.errors import OpError
from fluidjax.ops import checks
from fluidjax.ops.registry import op
from fluidjax.values import SparseRows
from fluidjax.values.arrays import resize_rows

# XLA chooses its own streams and communicators.
collective = functools.partial(op, ignores="ring_id use_calc_stream sync_mode use_model_parallel")

# `jax.lax` leaves these without annotations.
_psum: Callable[..., Any] = lax.psum
_all_gather: Callable[..., Any] = lax.all_gather


def _size(axis_name: str) -> int:
    return lax.axis_size(axis_name) if axis_name else 1


def _require_ranks(nranks: int, axis_name: str) -> None:
    if nranks != _size(axis_name):
        raise OpError(
            f"the program was made for {nranks} devices, but runs on {_size(axis_name)}. "
            f"Start it with `fluidjax launch --processes {nranks}`"
        )


def _from_all(x: Array, axis_name: str) -> Array:
    return _all_gather(x, axis_name) if axis_name else x[None]


@collective("c_allreduce_sum")
def c_allreduce_sum(x: SparseRows | Array, *, axis_name: str = "") -> SparseRows | Array:
    """Sparse rows are joined in the order of the devices, which adds them."""
    if isinstance(x, SparseRows):
        return jax.tree.map(lambda part: lax.collapse(_from_all(part, axis_name), 0, 2), x)  # type: ignore[no-any-return]
    return _psum(x, axis_name) if axis_name else x


@collective("c_allreduce_max")
def c_allreduce_max(x: Array, *, axis_name: str = "") -> Array:
    return lax.pmax(x, axis_name) if axis_name else x  # type: ignore[no-untyped-call]


@collective("c_allreduce_min")
def c_allreduce_min(x: Array, *, axis_name: str = "") -> Array:
    return lax.pmin(x, axis_name) if axis_name else x  # type: ignore[no-untyped-call]


@collective("c_allreduce_prod")
def c_allreduce_prod(x: Array, *, axis_name: str = "") -> Array:
    return _from_all(x, axis_name).prod(0, x.dtype)


@collective("allreduce")
def allreduce(x: Array, *, reduce_type: Literal[0, 1, 2, 3] = 0, axis_name: str = "") -> Any:
    kinds = c_allreduce_sum, c_allreduce_prod, c_allreduce_max, c_allreduce_min
    return kinds[reduce_type](x, axis_name=axis_name)


@collective("c_broadcast broadcast")
def broadcast(x: Array, *, root: int = 0, axis_name: str = "") -> Array:
    if not 0 <= root < _size(axis_name):
        raise ValueError(f"the root is {root}, but there are {_size(axis_name)} devices")
    if not axis_name:
        return x
    mine = jnp.where(lax.axis_index(axis_name) == root, x, jnp.zeros_like(x))
    return jnp.asarray(_psum(mine, axis_name), x.dtype)


@collective("c_allgather")
def c_allgather(x: Array, *, nranks: int, axis_name: str = "") -> Array:
    _require_ranks(nranks, axis_name)
    return lax.collapse(_from_all(x, axis_name), 0, 2)


@collective("c_reducescatter")
def c_reducescatter(x: Array, *, nranks: int = 1, axis_name: str = "") -> Array:
    _require_ranks(nranks, axis_name)
    if len(x) % nranks:
        raise ValueError(f"{len(x)} rows cannot be scattered over {nranks} devices")
    return lax.psum_scatter(x, axis_name, tiled=True) if axis_name else x  # type: ignore[no-untyped-call]


@op("c_comm_init", inputs="", outputs="", effects=True, ignores="X rank ring_id device_id")
def c_comm_init(*, nranks: int, axis_name: str = "") -> None:
    """Only checks the number of devices, by which the program has divided its gradients."""
    _require_ranks(nranks, axis_name)


@op(
    "c_comm_init_all c_gen_nccl_id gen_nccl_id",
    inputs="",
    outputs="",
    ignores="devices ring_id rank endpoint other_endpoints trainers trainer_id nccl_comm_num "
    "use_hierarchical_allreduce hierarchical_allreduce_inter_nranks",
)
def set_up_communicator() -> None:
    """`jax.distributed` has done this."""


@op("c_sync_calc_stream c_sync_comm_stream", inputs="X*", outputs="Out*", ignores="ring_id")
def wait_for_stream(xs: list[Any]) -> list[Any]:
    return xs


# The ops below are those that the multi-device graph builder inserts.


@op("divide_by_devices", inputs="X Count")
def divide_by_devices(x: Array, count: Array) -> Array:
    return x / count.astype(x.dtype)


@op("unless_idle", inputs="X Old Active")
def unless_idle(new: Any, old: Any, active: Array) -> Any:
    """A device that had no share of the batch keeps its statistics."""
    is_array = hasattr(new, "shape") and new.shape == getattr(old, "shape", None)
    return jnp.where(active, new, old) if is_array else new


@op("sum_gradients", inputs="X*? Active", outputs="Out*")
def sum_gradients(
    gradients: list[SparseRows | Array | None], active: Array, *, axis_name: str = ""
) -> list[Any]:
    """Sum over the devices that had a share of the batch. Dense gradients travel as one array."""
    # Tables are updated in place, so a failure anywhere must be known everywhere by then.
    share_checks(active, axis_name=axis_name)
    sums: list[Any] = list(gradients)
    by_dtype: dict[Any, dict[int, Array]] = {}
    for index, x in enumerate(gradients):
        if isinstance(x, SparseRows):
            rows, values = jnp.where(active, x.rows, x.height), jnp.where(active, x.values, 0)
            sums[index] = c_allreduce_sum(SparseRows(rows, values, x.height), axis_name=axis_name)
        elif x is not None:
            by_dtype.setdefault(x.dtype, {})[index] = x
    for dense in by_dtype.values():
        packed = jnp.where(active, jnp.concatenate([x.ravel() for x in dense.values()]), 0)
        ends = np.cumsum([x.size for x in dense.values()])
        pieces = jnp.split(_psum(packed, axis_name) if axis_name else packed, ends[:-1])
        for (index, x), piece in zip(dense.items(), pieces, strict=True):
            sums[index] = piece.reshape(x.shape)
    return sums


@op("share_checks", inputs="Active", outputs="", effects=True)
def share_checks(active: Array, *, axis_name: str = "") -> None:
    """Make a failure on one device a failure on all."""
    if axis_name:
        checks.share(axis_name, active)


@op("take_shard")
def take_shard(x: SparseRows | Array, *, shards: int, axis_name: str = "") -> SparseRows | Array:
    """This device's rows of `x`, of which each run of `shards` devices holds one whole."""
    size = -(-(x.height if isinstance(x, SparseRows) else len(x)) // shards)
    start = lax.axis_index(axis_name) % shards * size
    if not isinstance(x, SparseRows):
        return lax.dynamic_slice_in_dim(resize_rows(x, size * shards), start, size)
    mine = x.mask & (x.rows >= start) & (x.rows < start + size)
    return SparseRows(jnp.where(mine, x.rows - start, size), x.values, size)


@op("gather_shards")
def gather_shards(x: Array, *, shards: int, rows: int, axis_name: str = "") -> Array:
    """The inverse of `take_shard`."""
    groups: Sequence[Any] = np.arange(_size(axis_name)).reshape(-1, shards).tolist()
    return resize_rows(_all_gather(x, axis_name, axis_index_groups=groups, tiled=True), rows)
