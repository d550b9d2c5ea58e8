"""Arithmetic on two or more tensors, with Fluid's broadcasting."""

import functools
import operator
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.activations import gelu, relu
from fluidjax.ops.axes import broadcast_at
from fluidjax.ops.checks import check
from fluidjax.ops.registry import op
from fluidjax.ops.rows import RowWise, align
from fluidjax.ops.specs import broadcast_shape
from fluidjax.ops.traits import POINTWISE, ChannelsLast
from fluidjax.ops.versions import FLUID, FLUID_1_6_2, PADDLE_2, PADDLE_2_5, PADDLE_3_1
from fluidjax.values import Ragged, SparseRows
from fluidjax.values.arrays import is_inexact, namespace
from fluidjax.values.ragged import values_of
from fluidjax.values.tensor_array import ListArray, StackedArray, TensorArray

binary_op = functools.partial(op, inputs="X Y", rows=RowWise("X Y", broadcast=True), folds=True)
arithmetic_op = functools.partial(
    binary_op, shape=broadcast_shape, layout=ChannelsLast(axis="axis", broadcast=True)
)


@arithmetic_op("elementwise_add grad_add")
def elementwise_add(x: Array, y: Array, *, axis: int = -1) -> Array:
    x, y = broadcast_at(x, y, axis)
    return x + y


@arithmetic_op("elementwise_sub minus")
def elementwise_sub(x: Array, y: Array, *, axis: int = -1) -> Array:
    x, y = broadcast_at(x, y, axis)
    return x - y


@arithmetic_op("elementwise_mul")
def elementwise_mul(x: SparseRows | Array, y: Array, *, axis: int = -1) -> SparseRows | Array:
    if isinstance(x, SparseRows):
        if y.size == 1:
            return x.with_values(x.values * y.reshape(()))
        x = x.to_dense()
    x, y = broadcast_at(x, y, axis)
    return x * y


def _checked_divisor(y: Array) -> Array:
    if not is_inexact(y):
        check(y != 0, "integer division by zero")
    return y


def _truncated_quotient(x: Array, y: Array) -> Array:
    return (x - namespace(x, y).fmod(x, y)) // y


@arithmetic_op("elementwise_div")
def elementwise_div(x: Array, y: Array, *, axis: int = -1) -> Array:
    x, y = broadcast_at(x, _checked_divisor(y), axis)
    return x / y if is_inexact(x) or is_inexact(y) else _truncated_quotient(x, y)


@arithmetic_op("elementwise_floordiv")
def elementwise_floordiv(
    x: Array, y: Array, *, axis: int = -1, paddle_version: int = FLUID
) -> Array:
    x, y = broadcast_at(x, _checked_divisor(y), axis)
    return _truncated_quotient(x, y) if paddle_version < PADDLE_2_5 else x // y


@arithmetic_op("elementwise_mod", wraps="X")
def elementwise_mod(x: Array, y: Array, *, axis: int = -1, paddle_version: int = FLUID) -> Array:
    x, y = broadcast_at(x, _checked_divisor(y), axis)
    truncates = paddle_version < (FLUID_1_6_2 if is_inexact(x) else PADDLE_2)
    return namespace(x, y).fmod(x, y) if truncates else x % y


@arithmetic_op("elementwise_pow")
def elementwise_pow(x: Array, y: Array, *, axis: int = -1) -> Array:
    x, y = broadcast_at(x, y, axis)
    if is_inexact(x):
        return x**y
    # A negative power of an integer truncates to zero, unless the base is 1 or -1.
    return namespace(x, y).where((y < 0) & (abs(x) != 1), 0, x ** abs(y))


def _first_if(wins: Array, x: Array, y: Array, paddle_version: int) -> Array:
    """Until 3.1, a NaN is passed on only from the second operand."""
    if paddle_version >= PADDLE_3_1 and is_inexact(x):
        wins = wins | (x != x)
    return namespace(x, y).where(wins, x, y)


@arithmetic_op("elementwise_max")
def elementwise_max(x: Array, y: Array, *, axis: int = -1, paddle_version: int = FLUID) -> Array:
    x, y = broadcast_at(x, y, axis)
    return _first_if(x > y, x, y, paddle_version)


@arithmetic_op("elementwise_min")
def elementwise_min(x: Array, y: Array, *, axis: int = -1, paddle_version: int = FLUID) -> Array:
    x, y = broadcast_at(x, y, axis)
    return _first_if(x < y, x, y, paddle_version)


@arithmetic_op("elementwise_fmax")
def elementwise_fmax(x: Array, y: Array, *, axis: int = -1) -> Array:
    x, y = broadcast_at(x, y, axis)
    return namespace(x, y).where((x >= y) | (y != y), x, y)


@arithmetic_op("elementwise_fmin")
def elementwise_fmin(x: Array, y: Array, *, axis: int = -1) -> Array:
    x, y = broadcast_at(x, y, axis)
    return namespace(x, y).where((x <= y) | (y != y), x, y)


@arithmetic_op("elementwise_heaviside")
def elementwise_heaviside(x: Array, y: Array, *, axis: int = -1) -> Array:
    x, y = broadcast_at(x, y, axis)
    return namespace(x, y).where(x == 0, y, (x > 0).astype(y.dtype))


@op("atan2", inputs="X1 X2", rows=RowWise("X1 X2", broadcast=True))
def atan2(x1: Array, x2: Array) -> Array:
    dtype = x1.dtype if is_inexact(x1) else float
    return jnp.atan2(x1.astype(dtype), x2.astype(dtype))


@op("nextafter", inputs="x y", outputs="out", rows=RowWise("x y", broadcast=True))
def nextafter(x: Array, y: Array) -> Array:
    return jnp.nextafter(lax.stop_gradient(x), lax.stop_gradient(y))


@op("lerp", inputs="X Y Weight", rows=RowWise("X Y Weight", broadcast=True))
def lerp(x: Array, y: Array, weight: Array) -> Array:
    return x + weight * (y - x)


@op("sum", inputs="X*?", folds=True, layout=POINTWISE)
def add_all(xs: list[Ragged | SparseRows | TensorArray | Array | None]) -> Any:
    """Absent and empty terms are skipped. The sum is sparse only if every term is."""
    present: list[Any] = [x for x in xs if x is not None]
    if any(isinstance(x, TensorArray) for x in present):
        return functools.reduce(_add_tensor_arrays, present)
    sparse = [x for x in present if isinstance(x, SparseRows)]
    dense = [x for x in present if not isinstance(x, SparseRows)]
    if not dense:
        return _join_sparse_rows(sparse) if sparse else None
    dense = [x for x in dense if values_of(x).size] or dense[:1]
    lead = next((x for x in dense if isinstance(x, Ragged)), None)
    terms = [values_of(x) if lead is None else align(x, lead) for x in dense]
    if len({term.shape for term in terms}) > 1:
        raise ValueError("all terms must have the same shape")
    total: Array = functools.reduce(operator.add, terms)
    for x in sparse:
        total = jnp.asarray(total).at[x.rows].add(x.values, mode="drop")
    if lead is None:
        return total
    return (lead if lead is dense[0] else lead.without_lod()).with_values(total)


def _add_tensor_arrays(x: TensorArray, y: TensorArray) -> TensorArray:
    if isinstance(x, ListArray) and isinstance(y, ListArray):
        return ListArray(tuple(add_all([*pair]) for pair in zip_longest(x.items, y.items)))
    capacity = max(x.capacity, y.capacity)
    x, y = x.stacked(capacity), y.stacked(capacity)
    length = namespace(x.length, y.length).maximum(x.length, y.length)
    return StackedArray(jax.vmap(add_all, axis_size=capacity)([x.stack, y.stack]), length, capacity)


def _join_sparse_rows(xs: Sequence[SparseRows]) -> SparseRows:
    if len({x.height for x in xs}) > 1:
        raise ValueError(f"sparse terms must have one height, not {[x.height for x in xs]}")
    rows, values = jnp.concatenate([x.rows for x in xs]), jnp.concatenate([x.values for x in xs])
    return SparseRows(rows, values, xs[0].height)


_FUSED_BINARY = {"elementwise_add": operator.add, "elementwise_mul": operator.mul}


def _fused_unary(scale: float) -> dict[str, Callable[[Array], Array]]:
    return {
        "scale": lambda x: scale * x,
        "relu": relu,
        "tanh": jnp.tanh,
        "sigmoid": lax.logistic,
        "gelu": functools.partial(gelu, approximate=True),
    }


@op(
    "fused_elemwise_activation fused_elemwise_add_activation",
    inputs="X Y",
    outputs="Out IntermediateOut",
    lod={"Out": "X"},
    ignores="save_intermediate_out recomputation",
)
def fused_elemwise_activation(
    x: Array, y: Array, *, functor_list: Sequence[str], axis: int = -1, scale: float = 0.0
) -> tuple[Array, Array]:
    """`binary(x, unary(y))` or `unary(binary(x, y))`: the list names the outer function first."""
    unary = _fused_unary(scale)
    match functor_list:
        case [outer, inner] if outer in _FUSED_BINARY and inner in unary:
            intermediate = unary[inner](y)
            return _FUSED_BINARY[outer](*broadcast_at(x, intermediate, axis)), intermediate
        case [outer, inner] if outer in unary and inner in _FUSED_BINARY:
            intermediate = _FUSED_BINARY[inner](*broadcast_at(x, y, axis))
            return unary[outer](intermediate), intermediate
    raise ValueError(f"cannot fuse {functor_list}: name one of {[*_FUSED_BINARY]} and {[*unary]}")
