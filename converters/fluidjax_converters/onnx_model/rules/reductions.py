"""Reductions, running totals and sorting."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.values.arrays import is_inexact
from fluidjax_converters.onnx_model.graph import is_static
from fluidjax_converters.onnx_model.lowering import rewrite
from fluidjax_converters.onnx_model.rules.elementwise import computed_in
from fluidjax_converters.onnx_model.staging import operator, spec


def _widened(x: Array) -> Array:
    return x.astype(computed_in(x.dtype))


def _as_last_axis(x: Array, axes: Sequence[int], neutral: Any) -> Array:
    """`axes` as one, which is never empty."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)]
    margins = [(0, 0, 0)] * len(kept) + [(1, 0, 0)]
    return lax.pad(x.transpose(*kept, *axes).reshape(shape), np.array(neutral, x.dtype), margins)


def _reduce(type: str, result: Any, x: Array, *, axes: Sequence[int], **_: Any) -> Array:
    if not axes:
        return x
    x = _widened(x)
    if x.dtype == np.int64 or (x.dtype == np.int32 and type in ("Max", "Min")):
        return _reduce_integers(type, x, axes, result.dtype).astype(result.dtype)
    y: Array = operator(f"Reduce{type}", spec(result.shape, x.dtype), x, tuple(axes), keepdims=0)
    return y.astype(result.dtype)


def _reduce_integers(type: str, x: Array, axes: Sequence[int], dtype: Any) -> Array:
    """ONNX Runtime's own reductions take some integers through float64."""
    if type in ("Sum", "Prod"):
        x = _as_last_axis(x, axes, type == "Prod")
        return (lax.cumsum if type == "Sum" else lax.cumprod)(x, x.ndim - 1)[..., -1]
    limits = np.iinfo(dtype if dtype.kind == "i" else x.dtype)
    x = _as_last_axis(x, axes, limits.min if type == "Max" else limits.max)
    return _top(x, 1, x.ndim - 1, largest=type == "Max")[0][..., 0]


for _type in ("Sum", "Prod", "Max", "Min"):
    rewrite(f"reduce_{_type.lower()}")(functools.partial(_reduce, _type))


@rewrite("reduce_or")
def reduce_or(result: Any, x: Array, *, axes: Sequence[int], **_: Any) -> Array:
    if x.dtype != bool:
        raise NotImplementedError("ONNX has no bitwise reduction")
    return x.sum(axes, np.int32) > 0 if axes else x


@rewrite("reduce_and")
def reduce_and(result: Any, x: Array, *, axes: Sequence[int], **_: Any) -> Array:
    return ~reduce_or(result, ~x, axes=axes) if axes else x


def _position(largest: bool, result: Any, x: Array, *, axes: Sequence[int], **_: Any) -> Array:
    (axis,), like = axes, spec(result.shape, np.int64)
    if not is_inexact(x):
        return _top(x, 1, axis, largest)[1].squeeze(axis).astype(result.dtype)
    type = "ArgMax" if largest else "ArgMin"
    y: Array = operator(type, like, _widened(x), axis=axis, keepdims=0)
    return y.astype(result.dtype)


rewrite("argmax")(functools.partial(_position, True))
rewrite("argmin")(functools.partial(_position, False))


@rewrite("cumsum")
def cumsum(result: Any, x: Array, *, axis: int, reverse: bool) -> Array:
    y: Array = operator("CumSum", _widened(x), _widened(x), np.int64(axis), reverse=int(reverse))
    return y.astype(x.dtype)


def _running(
    combine: Callable[..., Array], result: Any, x: Array, *, axis: int, reverse: bool
) -> Array:
    def step(carry: tuple[Array, Array], item: Array) -> tuple[Any, Array]:
        total = jnp.where(carry[0], combine(carry[1], item), item)
        return (np.True_, total), total

    items = jnp.moveaxis(x, axis, 0)
    start: Any = np.False_, jnp.zeros(items.shape[1:], x.dtype)
    return jnp.moveaxis(lax.scan(step, start, items, reverse=reverse)[1], 0, axis)


rewrite("cumprod")(functools.partial(_running, lax.mul))
rewrite("cummax")(functools.partial(_running, lax.max))
rewrite("cummin")(functools.partial(_running, lax.min))
rewrite("cumlogsumexp")(functools.partial(_running, jnp.logaddexp))


def _top(x: Array, k: Any, axis: int, largest: bool) -> tuple[Array, Array]:
    """Of equal values, ONNX puts the earlier first."""
    x, shape = _widened(x), [k if each == axis else size for each, size in enumerate(x.shape)]
    # ONNX Runtime divides by the number of rows, so it gets a spare one where there may be none.
    margins = [(0, int(a < axis and not is_static([n])), 0) for a, n in enumerate(x.shape)]
    x = lax.pad(x, jnp.zeros((), x.dtype), margins)
    padded = [size + spare for size, (_, spare, _) in zip(shape, margins, strict=True)]
    results = [spec(padded, x.dtype), spec(padded, np.int64)]
    found = operator("TopK", results, x, (k,), axis=axis, largest=int(largest))
    values, index = (lax.slice(y, [0] * x.ndim, shape) for y in found)
    return values, index


def _pick(x: Array, index: Array, axis: int) -> Array:
    return operator("GatherElements", spec(index.shape, x.dtype), x, index, axis=axis)  # type: ignore[no-any-return]


def _without_nan(x: Array) -> Array:
    """ONNX gives NaN no rank. JAX's is above every number."""
    return jnp.where(jnp.isnan(x), jnp.inf, x) if is_inexact(x) else x


@rewrite("top_k")
def top_k(results: Any, x: Array, *, k: Any, axis: int, **_: Any) -> list[Array]:
    index = _top(_without_nan(x), k, axis, largest=True)[1]
    return [_pick(x, index, axis), index.astype(results[1].dtype)]


@rewrite("sort")
def sort(results: Any, *xs: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    """One stable pass for each key, from the last to the first."""
    keys = [[jnp.isnan(x), _without_nan(x)] if is_inexact(x) else [x] for x in xs[:num_keys]]
    order = None
    for key in reversed(jax.tree.leaves(keys)):
        key = key if order is None else _pick(key, order, dimension)
        index = _top(key, key.shape[dimension], dimension, largest=False)[1]
        order = index if order is None else _pick(order, index, dimension)
    assert order is not None
    return [_pick(x, order, dimension) for x in xs]
