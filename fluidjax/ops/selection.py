"""Ops that select or count values, so that the size of the result depends on them."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.checks import check
from fluidjax.ops.registry import op
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec, any_rows, needs_shapes
from fluidjax.values.arrays import is_inexact, namespace
from fluidjax.values.dtypes import DTYPES, INT32, INT64, dtype_of


@needs_shapes
def _where_index_shape(op: OpSignature) -> OutputSpecs:
    return {"Out": Spec((-1, len(op["Condition"].shape)), np.int64)}


@op(
    "where_index",
    inputs="Condition",
    host="the result has a row for each true element",
    shape=_where_index_shape,
)
def where_index(condition: np.ndarray) -> np.ndarray:
    return np.argwhere(condition).astype(dtype_of(INT64))


@op(
    "masked_select",
    inputs="X Mask",
    outputs="Y",
    host="the mask decides the result's length",
    shape=lambda op: {"Y": any_rows(op["X"].dtype)},
)
def masked_select(x: Array, mask: np.ndarray) -> Array:
    shape = np.broadcast_shapes(x.shape, mask.shape)
    return namespace(x).broadcast_to(x, shape)[np.broadcast_to(mask, shape)]


_DISTINCT = "the result has an entry for each distinct value"


@needs_shapes
def _unique_shape(op: OpSignature) -> OutputSpecs:
    x, integers = op["X"], DTYPES[op.attrs["dtype"]]
    distinct = {"Out": Spec((-1,), x.dtype), "Count": Spec((-1,), integers)}
    return distinct | {"Index": Spec(x.shape, integers)}


@op("unique_with_counts", outputs="Out Index Count", host=_DISTINCT, shape=_unique_shape)
def unique_with_counts(x: np.ndarray, *, dtype: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct values, in order of appearance."""
    values, first, inverse, counts = np.unique(x.ravel(), True, True, True, equal_nan=False)
    order, kind = np.argsort(first), dtype_of(dtype)
    return values[order], np.argsort(order)[inverse].astype(kind), counts[order].astype(kind)


@op(
    "unique",
    outputs="Out Index Indices Counts",
    ignores="return_index return_inverse return_counts",
    host=_DISTINCT,
    shape=_unique_shape,
)
def unique(
    x: np.ndarray, *, dtype: int = INT64, axis: Sequence[int] = (), is_sorted: bool = False
) -> tuple[np.ndarray | None, ...]:
    if not is_sorted:
        values, inverse, counts = unique_with_counts(x, dtype=dtype)
        return values, inverse, None, counts
    values, first, inverse, counts = np.unique(x, True, True, True, axis[0] if axis else None)
    return values, *(each.ravel().astype(dtype_of(dtype)) for each in (inverse, first, counts))


@op(
    "unique_consecutive",
    outputs="Out Index Counts",
    ignores="return_inverse return_counts",
    host="the result has an entry for each run of equal values",
)
def unique_consecutive(
    x: np.ndarray, *, dtype: int = INT64, axis: Sequence[int] = ()
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    items = np.moveaxis(x, axis[0], 0) if axis else x.ravel()
    is_new = np.ones(len(items), bool)
    is_new[1:] = (items[1:] != items[:-1]).any(tuple(range(1, items.ndim)))
    runs, kind = np.cumsum(is_new) - 1, dtype_of(INT32 if dtype == INT32 else INT64)
    values = np.moveaxis(items[is_new], 0, axis[0] if axis else 0)
    return values, runs.astype(kind), np.bincount(runs).astype(kind)


def _counts_shape(op: OpSignature) -> OutputSpecs:
    weights = op["Weights"].dtype if "Weights" in op else None
    return {
        "Out": any_rows(
            np.int64 if weights is None else weights if weights == np.float32 else float
        )
    }


@op(
    "bincount",
    inputs="X Weights?",
    host="the largest value decides the result's length",
    shape=_counts_shape,
)
def bincount(x: np.ndarray, weights: np.ndarray | None = None, *, minlength: int = 0) -> np.ndarray:
    check(x >= 0, "cannot count the negative value {}", x)
    if weights is None:
        return np.bincount(x, minlength=minlength).astype(dtype_of(INT64))
    dtype = np.float32 if weights.dtype == np.float32 else np.float64
    totals = np.zeros(max(minlength, x.max(initial=-1) + 1), dtype)
    np.add.at(totals, x, weights)
    return totals


@op("histogram", assumes={"density": False})
def histogram(x: Array, *, bins: int = 100, min: int = 0, max: int = 0) -> Array:
    """Equal bounds stand for the range of the data."""
    if max < min:
        raise ValueError(f"max {max} is below min {min}")
    low, high = (x.min(), x.max()) if min == max and x.size else (min, max)
    low, high = low - (low == high), high + (low == high)
    scaled = (x - low) * bins
    bin = (scaled / (high - low) if is_inexact(x) else scaled // (high - low)).astype(int)
    bin = jnp.where((x >= low) & (x <= high), jnp.minimum(bin, bins - 1), bins)
    return jnp.zeros(bins, int).at[bin].add(1, mode="drop")
