"""Primitives that move elements without computing on them."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.numpy_tier.rules.shapes import with_new_axes
from fluidjax_converters.onnx_model.graph import Graph, Shape, Tensor, is_static
from fluidjax_converters.onnx_model.lowering import rewrite, rule
from fluidjax_converters.onnx_model.staging import operator, spec

PAST_THE_START = np.iinfo(np.int64).min


def reshaped(graph: Graph, x: Tensor, shape: Shape) -> Tensor:
    """Engines follow a constant shape best, so open sizes are a 0 or a -1 where they can be."""
    if x.shape == shape:
        return x
    if x.constant is not None and is_static(shape):
        return graph.constant(x.constant.reshape(shape))
    opened = [axis for axis, size in enumerate(shape) if not is_static([size])]
    ones = [tuple(axis for axis, n in enumerate(each) if n == 1) for each in (x.shape, shape)]
    if 0 not in shape and all(x.shape[a : a + 1] == shape[a : a + 1] for a in opened):
        y = graph.op("Reshape", x, tuple(0 if a in opened else n for a, n in enumerate(shape)))
    elif 0 not in shape and len(opened) == 1:
        y = graph.op("Reshape", x, tuple(-1 if a in opened else n for a, n in enumerate(shape)))
    elif [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
        y = graph.op("Squeeze", x, ones[0]) if ones[0] else x
        y = graph.op("Unsqueeze", y, ones[1]) if ones[1] else y
    else:
        y = graph.op("Reshape", x, shape, allowzero=1)
    return Tensor(y.name, shape, x.dtype)


def expanded(graph: Graph, x: Tensor, shape: Shape) -> Tensor:
    if x.shape == shape:
        return x
    own = (1,) * (len(shape) - len(x.shape)) + x.shape
    factors = tuple(1 if had == size else size for had, size in zip(own, shape, strict=True))
    return dataclasses.replace(graph.op("Expand", x, factors), narrow=x)


@rule("reshape squeeze expand_dims")
def reshape(graph: Graph, result: Any, x: Tensor, **params: Any) -> Tensor:
    if "new_sizes" in params and (order := params["dimensions"]):
        shuffled = spec([x.shape[axis] for axis in order], x.dtype)
        x = transpose(graph, shuffled, x, permutation=order).like(shuffled)
    if x.narrow and not x.narrow.shape:
        return expanded(graph, x.narrow, result.shape)
    return reshaped(graph, x, result.shape)


@rule("broadcast_in_dim")
def broadcast_in_dim(
    graph: Graph, result: Any, x: Tensor, *, broadcast_dimensions: Sequence[int], **_: Any
) -> Tensor:
    x = x.narrow or x
    if x.shape:
        axes = broadcast_dimensions[-len(x.shape) :]
        x = reshaped(graph, x, tuple(with_new_axes(x.shape, result.ndim, axes)))
    return expanded(graph, x, result.shape)


@rule("transpose")
def transpose(graph: Graph, result: Any, x: Tensor, *, permutation: Sequence[int]) -> Tensor:
    if list(permutation) == sorted(permutation):
        return x
    return graph.op("Transpose", x, perm=list(map(int, permutation)))


@rule("concatenate")
def concatenate(graph: Graph, result: Any, *xs: Tensor, dimension: int) -> Tensor:
    return graph.op("Concat", *xs, axis=dimension)


@rewrite("stack")
def stack(result: Any, *xs: Array, axis: int) -> Array:
    return lax.concatenate([lax.expand_dims(x, [axis]) for x in xs], axis)


@rewrite("unstack")
def unstack(results: Any, x: Array, *, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, index, axis, keepdims=False) for index in range(len(results))]


@rule("split")
def split(graph: Graph, results: Any, x: Tensor, *, sizes: Shape, axis: int) -> list[Tensor]:
    return graph.node("Split", [x, tuple(sizes)], len(results), {"axis": int(axis)})


@rule("tile")
def tile(graph: Graph, result: Any, x: Tensor, *, reps: Shape) -> Tensor:
    return graph.op("Tile", x, tuple(reps))


@rule("slice")
def slice_(
    graph: Graph,
    result: Any,
    x: Tensor,
    *,
    start_indices: Shape,
    limit_indices: Shape,
    strides: Shape | None,
) -> Tensor:
    axes = tuple(axis for axis, size in enumerate(result.shape) if size != x.shape[axis])
    if not axes:
        return x
    starts, ends, steps = (
        tuple(each[axis] for axis in axes)
        for each in (start_indices, limit_indices, strides or [1] * result.ndim)
    )
    return graph.op("Slice", x, starts, ends, axes, steps)


@rule("rev")
def rev(graph: Graph, result: Any, x: Tensor, *, dimensions: Shape) -> Tensor:
    back, ends = (-1,) * len(dimensions), (PAST_THE_START,) * len(dimensions)
    return graph.op("Slice", x, back, ends, tuple(dimensions), back) if dimensions else x


@rewrite("pad")
def pad(result: Any, x: Array, fill: Array, *, padding_config: Sequence[Shape]) -> Array:
    def padded(x: Array, margins: Sequence[Shape]) -> Array:
        shape = [size + sum(pair) for size, pair in zip(x.shape, margins, strict=True)]
        pads = tuple(itertools.chain(*zip(*margins, strict=True)))
        return (
            x if all(n == 0 for n in pads) else operator("Pad", spec(shape, x.dtype), x, pads, fill)
        )

    for axis, (_, _, holes) in enumerate(padding_config):
        if holes:
            x = jnp.expand_dims(x, axis + 1)
            x = padded(x, [(0, holes * (each == axis + 1)) for each in range(x.ndim)])
            x = lax.collapse(x, axis, axis + 2)
    return padded(x, [(low, high - holes) for low, high, holes in padding_config])


@rewrite("iota")
def iota(result: Any, *, dimension: int, **_: Any) -> Array:
    size = result.shape[dimension]
    numbers = operator("Range", spec([size], np.int64), 0, jnp.asarray(size, np.int64), 1)
    return lax.broadcast_in_dim(numbers.astype(result.dtype), result.shape, [dimension])


@rewrite("empty empty2")
def empty(result: Any, **_: Any) -> Array:
    return jnp.zeros(result.shape, result.dtype)


@rule("dim_as_value")
def dim_as_value(graph: Graph, result: Any, *, dim: Any) -> Tensor:
    return graph.op("Squeeze", (dim,))
