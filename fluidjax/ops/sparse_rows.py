"""Conversions of sparse rows."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.registry import op
from fluidjax.ops.specs import copy_of_x
from fluidjax.values import Ragged, SparseRows


@op("merge_selected_rows", shape=copy_of_x)
def merge_selected_rows(x: SparseRows | Array) -> SparseRows | Array:
    return x.merged() if isinstance(x, SparseRows) else x


@op("get_tensor_from_selected_rows")
def get_tensor_from_selected_rows(x: SparseRows | Array) -> Ragged | Array:
    """The values alone. How many are real is only known at run time, so the result is padded."""
    if not isinstance(x, SparseRows):
        return x
    places = jnp.where(x.mask, jnp.cumsum(x.mask) - 1, len(x.rows))
    packed = jnp.zeros_like(x.values).at[places].set(x.values, mode="drop")
    return Ragged(packed, (), (), x.mask.sum(dtype=np.int32))
