"""Ops that exchange values between devices.

Data parallelism sets their `axis_name`. Without one there is a single device, and nothing to do.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from fluidjax.errors import OpError
from fluidjax.ops.registry import op
from fluidjax.values import SparseRows

# XLA chooses its own streams and communicators.
collective = functools.partial(
    op, ignores="ring_id use_calc_stream sync_mode", assumes={"use_model_parallel": False}
)

# `jax.lax` leaves these without annotations.
psum: Callable[..., Any] = lax.psum
all_gather: Callable[..., Any] = lax.all_gather


def num_devices(axis_name: str) -> int:
    return lax.axis_size(axis_name) if axis_name else 1


def _require_ranks(nranks: int, axis_name: str) -> None:
    if nranks != num_devices(axis_name):
        raise OpError(
            f"the program was made for {nranks} devices, but runs on {num_devices(axis_name)}. "
            f"Start it with `fluidjax launch --processes {nranks}`"
        )


def _from_all(x: Array, axis_name: str) -> Array:
    return all_gather(x, axis_name) if axis_name else x[None]


@collective("c_allreduce_sum")
def c_allreduce_sum(x: SparseRows | Array, *, axis_name: str = "") -> SparseRows | Array:
    """Sparse rows are joined in the order of the devices, which adds them."""
    if isinstance(x, SparseRows):
        return jax.tree.map(lambda part: lax.collapse(_from_all(part, axis_name), 0, 2), x)  # type: ignore[no-any-return]
    return psum(x, axis_name) if axis_name else x


@collective("c_allreduce_max")
def c_allreduce_max(x: Array, *, axis_name: str = "") -> Array:
    return lax.pmax(x, axis_name) if axis_name else x


@collective("c_allreduce_min")
def c_allreduce_min(x: Array, *, axis_name: str = "") -> Array:
    return lax.pmin(x, axis_name) if axis_name else x


@collective("c_allreduce_prod")
def c_allreduce_prod(x: Array, *, axis_name: str = "") -> Array:
    return _from_all(x, axis_name).prod(0, x.dtype)


@collective("allreduce")
def allreduce(x: Array, *, reduce_type: Literal[0, 1, 2, 3] = 0, axis_name: str = "") -> Any:
    kinds = c_allreduce_sum, c_allreduce_prod, c_allreduce_max, c_allreduce_min
    return kinds[reduce_type](x, axis_name=axis_name)


@collective("c_broadcast broadcast")
def broadcast(x: Array, *, root: int = 0, axis_name: str = "") -> Array:
    if not 0 <= root < num_devices(axis_name):
        raise ValueError(f"the root is {root}, but there are {num_devices(axis_name)} devices")
    if not axis_name:
        return x
    mine = jnp.where(lax.axis_index(axis_name) == root, x, jnp.zeros_like(x))
    return jnp.asarray(psum(mine, axis_name), x.dtype)


@collective("c_allgather")
def c_allgather(x: Array, *, nranks: int, axis_name: str = "") -> Array:
    _require_ranks(nranks, axis_name)
    return lax.collapse(_from_all(x, axis_name), 0, 2)


@collective("c_reducescatter")
def c_reducescatter(x: Array, *, nranks: int = 1, axis_name: str = "") -> Array:
    _require_ranks(nranks, axis_name)
    if len(x) % nranks:
        raise ValueError(f"{len(x)} rows cannot be scattered over {nranks} devices")
    return lax.psum_scatter(x, axis_name, tiled=True) if axis_name else x


@op(
    "c_comm_init", inputs="", outputs="", effects=True, ignores="X endpoints rank ring_id device_id"
)
def c_comm_init(*, nranks: int, axis_name: str = "") -> None:
    """Only checks the number of devices, by which the program has divided its gradients."""
    _require_ranks(nranks, axis_name)


@op(
    "c_comm_init_all c_gen_nccl_id gen_nccl_id",
    inputs="",
    outputs="",
    gradient=False,
    ignores="devices ring_id rank endpoint other_endpoints trainers trainer_id nccl_comm_num "
    "use_hierarchical_allreduce hierarchical_allreduce_inter_nranks",
)
def set_up_communicator() -> None:
    """`jax.distributed` has done this."""


@op("c_sync_calc_stream c_sync_comm_stream", inputs="X*", outputs="Out*", ignores="ring_id")
def wait_for_stream(xs: list[Any]) -> list[Any]:
    return xs
