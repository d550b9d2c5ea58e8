"""What the optimizers share: updates of some rows only, and float32 copies of weights."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.checks import update_rows
from fluidjax.values import SparseRows


def scalar(value: float | Array, like: Array) -> Array:
    """A learning rate or the like, of shape [1] or [], as a scalar of the dtype of `like`."""
    return jnp.asarray(value, like.dtype).reshape(())


def require_matching(grad: SparseRows | Array, *tables: Array) -> None:
    shape = (grad.height, *grad.values.shape[1:]) if isinstance(grad, SparseRows) else grad.shape
    if any(table.shape != shape for table in tables):
        raise ValueError("the parameter, its gradient and its accumulators must have one shape")


def apply_rule(
    rule: Callable[..., tuple[Array, ...]], grad: SparseRows | Array, *tables: Array
) -> tuple[Array, ...]:
    """Replace `tables` by `rule(grad, *tables)`; if the gradient is sparse, in its rows only."""
    require_matching(grad, *tables)
    if not isinstance(grad, SparseRows):
        return rule(grad.astype(tables[0].dtype), *tables)
    grad = grad.summed()
    old = [jnp.take(table, grad.rows, 0, mode="clip") for table in tables]
    new = rule(grad.values.astype(tables[0].dtype), *old)
    # XLA copies a table unless all reading of it is over before any writing starts.
    new = lax.optimization_barrier(new)
    return tuple(update_rows(t, grad.rows, rows) for t, rows in zip(tables, new, strict=True))


def precise(param: Array, master: Array | None) -> Array:
    """The copy of a parameter to compute with."""
    return param if master is None else master


def stored(new: Array, param: Array, master: Array | None) -> tuple[Array, Any]:
    """`ParamOut` and `MasterParamOut`."""
    return (new, None) if master is None else (new.astype(param.dtype), new)


def unless(skip: Array | None, new: tuple[Any, ...], old: tuple[Any, ...]) -> tuple[Any, ...]:
    """`new`, unless the step is skipped because its gradients overflowed."""
    if skip is None:
        return new
    pairs = zip(new, old, strict=True)
    return tuple(a if a is None else jnp.where(skip.reshape(()), b, a) for a, b in pairs)
