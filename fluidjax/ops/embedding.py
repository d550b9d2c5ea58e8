"""Embedding tables, and their gradients as sparse rows."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check_index
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, align
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import per_row, resize_rows
from fluidjax.values.ragged import values_of

NO_PADDING = -1
# Where a parameter server would hold the table. On one machine they mean nothing.
SERVER_SETTINGS = (
    "is_distributed remote_prefetch trainer_id height_sections table_names "
    "entry entry_config table_class slot"
)

lookup_op = functools.partial(
    op, inputs="Ids W", rows=ROW_WISE, ignores=f"is_sparse grad_inplace {SERVER_SETTINGS}"
)


@lookup_op("lookup_table_v2")
def lookup_table_v2(ids: Array, table: Array, *, padding_idx: int = NO_PADDING) -> Array:
    if table.ndim != 2 or not jnp.issubdtype(ids.dtype, jnp.integer):
        raise ValueError("W must be a matrix, and Ids must be integers")
    check_index(ids, table.shape[0], "id", unless=padding_idx != NO_PADDING and ids == padding_idx)
    rows = jnp.take(table, ids, 0, mode="clip")
    return rows if padding_idx == NO_PADDING else jnp.where(ids[..., None] == padding_idx, 0, rows)


@lookup_op("lookup_table")
def lookup_table(ids: Array, table: Array, *, padding_idx: int = NO_PADDING) -> Array:
    if ids.shape[-1:] != (1,):
        raise ValueError("the last dimension of Ids must be 1")
    return lookup_table_v2(ids[..., 0], table, padding_idx=padding_idx)


@lookup_op("lookup_table_dequant")
def lookup_table_dequant(ids: Array, table: Array, *, padding_idx: int = NO_PADDING) -> Array:
    """Each row of the table is a minimum, a maximum, then four byte-sized levels to a float."""
    words = lookup_table(ids, lax.bitcast_convert_type(table, np.uint32), padding_idx=padding_idx)
    low, high = (lax.bitcast_convert_type(words[..., at : at + 1], np.float32) for at in (0, 1))
    levels = lax.bitcast_convert_type(words[..., 2:], np.uint8)
    return lax.collapse(levels, -2) * ((high - low) / 256) + low


@op(
    "lookup_table_grad lookup_table_v2_grad",
    inputs="Ids W Out@GRAD",
    outputs="W@GRAD",
    ignores=f"Out grad_inplace {SERVER_SETTINGS}",
    sparse_grad="W@GRAD",
)
def lookup_table_grad(
    ids: Ragged | Array,
    table: Array,
    gradient: Ragged | Array,
    *,
    padding_idx: int = NO_PADDING,
    is_sparse: bool = False,
) -> SparseRows | Array:
    """As in Fluid, the row `padding_idx` does get a gradient when that is sparse."""
    height, width = table.shape
    rows = values_of(ids).astype(int)
    if isinstance(ids, Ragged):
        rows = jnp.where(per_row(ids.mask, rows), rows, height)
        values = ids.with_values(align(gradient, ids)).masked()
    else:
        values = resize_rows(values_of(gradient), ids.shape[0]) if ids.ndim else values_of(gradient)
    if padding_idx != NO_PADDING and not is_sparse:
        rows = jnp.where(rows == padding_idx, height, rows)
    sparse = SparseRows(rows.ravel(), values.reshape(rows.size, width), height)
    return sparse if is_sparse else sparse.to_dense()
