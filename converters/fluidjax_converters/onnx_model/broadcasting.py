"""Open sizes that meet in an elementwise op, where either may turn out to be 1."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from fluidjax.values import Ragged
from fluidjax_converters.onnx_model.graph import is_static
from fluidjax_converters.onnx_model.staging import age, as_size, assumed, operator, require, spec


def plainest(sizes: Sequence[Any]) -> Any:
    """Of sizes that have to be equal, the one that later ops are likeliest to know."""
    return min(sizes, key=lambda size: (not is_static([size]), age(size), len(str(size))))


def expanded(xs: Sequence[Array]) -> list[Array]:
    """Any number of arrays, broadcast as ONNX runs if JAX cannot tell how they fit together."""
    axes = itertools.zip_longest(*(x.shape[::-1] for x in xs), fillvalue=1)
    choices = [list(dict.fromkeys(n for n in sizes if n != 1)) or [1] for sizes in axes][::-1]
    if all(len(sizes) == 1 or is_static(sizes) for sizes in choices):
        return list(xs)

    def widest(sizes: Sequence[Any]) -> Any:
        if len(sizes) == 1 or is_static([plainest(sizes)]):
            return plainest(sizes)
        values = map(jnp.asarray, sizes)
        return as_size(functools.reduce(lambda m, n: jnp.where(m == 1, n, m), values))

    shape = tuple(map(widest, choices))
    return [operator("Expand", spec(shape, x.dtype), x, shape) for x in xs]


def _for_rows_of(x: Ragged | Array, other: Any, axis: int) -> Ragged | Array:
    """`x`, repeated for each row of a ragged operand if it turns out to have one row."""
    if isinstance(x, Ragged) or is_static(x.shape[:1]) or (axis and x.ndim < other.values.ndim):
        return x
    is_one = jnp.asarray(x.shape[0]) == 1
    rows = jnp.arange(as_size(jnp.where(is_one, other.num_rows, x.shape[0])))
    return jnp.take(x, rows, 0, mode="clip")


class Broadcasts:
    """Gives both operands one expression for each pair of sizes. ONNX's operator does the rest.

    If it `widens`, that is a new size. A later op may need to know the size as one of the pair;
    then the result keeps that one, and the run fails if the other would stretch it.

    Attributes:
        widened: Each new size, with those that it was made from.
    """

    def __init__(self, widens: bool = False) -> None:
        self._widens, self.widened = widens, dict[Any, set[Any]]()

    def alike(self, x: Any, y: Any, axis: int) -> tuple[Any, Any]:
        if isinstance(x, Ragged) or isinstance(y, Ragged):
            return _for_rows_of(x, y, axis), _for_rows_of(y, x, axis)
        if x.ndim < y.ndim:
            return self.alike(y, x, axis)[::-1]
        start = axis if axis >= 0 else x.ndim - y.ndim + axis + 1
        x_shape, y_shape = list(x.shape), list(y.shape)
        for index, pair in enumerate(zip(x.shape[start:], y.shape, strict=False)):
            if pair[0] != pair[1] and 1 not in pair and not is_static(pair):
                x_shape[start + index] = y_shape[index] = self._joined(pair)
        return assumed(x, x_shape), assumed(y, y_shape)

    def _joined(self, pair: tuple[Any, Any]) -> Any:
        size = plainest(pair)
        if is_static([size]):
            return size
        first, second = map(jnp.asarray, pair)
        if not self._widens:
            require((first == second) | (jnp.asarray(size) != 1), "the inputs' sizes differ")
            return size
        parts = [{each, *self.widened.get(each, ())} for each in pair]
        both = parts[0] | parts[1]
        if both in parts:
            return pair[parts.index(both)]
        size = as_size(jnp.where(first == 1, second, first))
        self.widened[size] = both
        return size
