"""Layers that combine a variable over all the trainers. Fluid keeps their names private."""

from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import apply, one_of

_REDUCTIONS = "sum", "prod", "max", "min"


def _c_allreduce(
    x: Variable, out: Variable | None = None, reduce_type: str = "sum", ring_id: int = 0, **_: Any
) -> Variable:
    one_of("reduce_type", reduce_type, *_REDUCTIONS)
    return apply(f"c_allreduce_{reduce_type}", X=x, Out=out, ring_id=ring_id)


def _c_broadcast(x: Variable, root: int = 0, ring_id: int = 0, **_: Any) -> Variable:
    return apply("c_broadcast", X=x, Out=x, root=root, ring_id=ring_id)


def _c_allgather(x: Variable, nranks: int, ring_id: int = 0, **_: Any) -> Variable:
    return apply("c_allgather", X=x, nranks=nranks, ring_id=ring_id)


def _c_reducescatter(x: Variable, nranks: int, ring_id: int = 0, **_: Any) -> Variable:
    return apply("c_reducescatter", X=x, nranks=nranks, ring_id=ring_id)


def _c_sync_calc_stream(x: Variable, ring_id: int = 0) -> Variable:
    """Nothing to wait for: XLA orders the collectives."""
    return x


_allreduce, _broadcast, _c_sync_comm_stream = _c_allreduce, _c_broadcast, _c_sync_calc_stream
