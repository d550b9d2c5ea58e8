"""Fitting a gradient that a program computed to the value that it is the gradient of."""

from typing import Any

import jax
import jax.numpy as jnp

from fluidjax.values.arrays import is_inexact, resize_rows
from fluidjax.values.ragged import Ragged, values_of
from fluidjax.values.sparse import SparseRows
from fluidjax.values.tagged import Tagged, untag


def cotangent_like(cotangent: Any, primal: Any) -> Any:
    """`cotangent` with the structure, shapes and dtypes of `primal`. None stands for zeros."""
    if cotangent is None or not any(map(is_inexact, jax.tree.leaves(primal))):
        return jax.tree.map(lambda x: jnp.zeros_like(x) if is_inexact(x) else x, primal)
    if hasattr(primal, "fit_cotangent"):
        return primal.fit_cotangent(cotangent, cotangent_like)
    if isinstance(primal, Tagged):
        fitted = cotangent_like(cotangent, primal.value)
        return jax.tree.map(lambda x: fitted if x is primal.value else x, primal)
    if isinstance(primal, SparseRows):
        return primal.with_values(cotangent.values)
    values = cotangent.to_dense() if isinstance(cotangent, SparseRows) else untag(cotangent)
    like = values_of(primal)
    if isinstance(cotangent, Ragged) or isinstance(primal, Ragged):
        values = cotangent.masked() if isinstance(cotangent, Ragged) else values
        values = resize_rows(values, like.shape[0]) if like.ndim else values[:1]
    values = jnp.asarray(values, like.dtype).reshape(like.shape)
    if isinstance(primal, Ragged):
        return primal.with_values(primal.with_values(values).masked())
    return values
