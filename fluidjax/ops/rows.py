"""Running an op written for dense arrays on padded rows, without the padding showing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.checks import check
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_inexact, per_row, resize_rows


@dataclasses.dataclass(frozen=True)
class RowWise:
    """Declares that row i of every output depends on row i of the inputs, and on no other row.

    Attributes:
        slots: The inputs that hold rows, the first by default. The others are shared by all rows.
        when: Takes the op's arguments, and says whether this call is row-wise. Default: all are.
        broadcast: Whether a dense input of lower rank, or of one row, is shared by all rows.
            With an `axis` attribute of 0, one of lower rank has rows too.
        lod_otherwise: Whether the outputs inherit LoD even when the call is not row-wise.
        checks_floats: Whether the op checks floating-point rows, which padding might then fail.
    """

    slots: str = ""
    when: Callable[..., bool] | None = None
    broadcast: bool = False
    lod_otherwise: bool = True
    checks_floats: bool = False


ROW_WISE = RowWise()


def as_ragged(x: Ragged | Array) -> Ragged:
    return x if isinstance(x, Ragged) else Ragged(x, (), ())


def exact_rows(x: Ragged | Array) -> Array:
    """The real rows alone. Their number must be known, so the op compiles once per LoD."""
    return x.trimmed().values if isinstance(x, Ragged) else x


def masked_rows(x: Ragged | Array) -> Array:
    """All the rows, with zeros for any padding."""
    return x.masked() if isinstance(x, Ragged) else x


def align(x: Ragged | Array, lead: Ragged) -> Array:
    """The rows of `x` at the capacity of `lead`, which must have as many real ones."""
    values, rows = (x.values, x.num_rows) if isinstance(x, Ragged) else (x, x.shape[0])
    if not (isinstance(x, Ragged) and _same_rows(x, lead)):
        message = "the inputs must have the same number of rows, but have {} and {}"
        check(lead.num_rows == rows, message, lead.num_rows, rows)
    return resize_rows(values, lead.capacity)


def _same_rows(x: Ragged, y: Ragged) -> bool:
    if x.offsets and y.offsets:
        return x.offsets[-1] is y.offsets[-1]
    return not x.offsets and not y.offsets and x.count is not None and x.count is y.count


def harmless(values: Array, lead: Ragged) -> Array:
    """Fill the padding with a real row.

    Zeros would not do: a zero cotangent times an infinite slope is NaN, and that NaN would be
    summed into the gradient of whatever the rows share.
    """
    if lead.capacity == 0:
        return values
    first = jnp.where(lead.num_rows > 0, values[:1], jnp.asarray(is_inexact(values), values.dtype))
    return jnp.where(per_row(lead.mask, values), values, lax.stop_gradient(first))


def map_rows(
    function: Callable[..., Any], lead: Ragged, rows: Sequence[Any], *, guarded: bool = True
) -> Any:
    """Apply a row-wise `function` to `rows`, each aligned with `lead`, and return its arrays.

    Indices are always kept from the padding's contents. Floats need not be `guarded` unless the
    function checks them, or shares a floating-point operand between rows: otherwise what the
    padding holds stays in the padding, forward and backward.
    """

    def enter(x: Ragged | Array) -> Array:
        values = align(x, lead)
        return harmless(values, lead) if guarded or not is_inexact(values) else values

    def leave(y: Array) -> Array:
        return lead.with_values(y).masked() if guarded and is_inexact(y) else y

    inputs = jax.tree.map(enter, list(rows), is_leaf=lambda x: isinstance(x, Ragged))
    return jax.tree.map(leave, function(*inputs))
