"""Ops whose sizes a symbolic trace cannot work out, or prove equal. ONNX does that as it runs."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.axes import positive_axis, versioned_rank
from fluidjax.ops.checks import check
from fluidjax.ops.registry import OpDef, definitions
from fluidjax.ops.sorting import top_k_v2
from fluidjax.ops.traits import POINTWISE
from fluidjax.values import Ragged
from fluidjax.values.arrays import differ, is_inexact, is_traced
from fluidjax.values.dtypes import dtype_of
from fluidjax.values.tagged import Tagged
from fluidjax_converters.onnx_model.broadcasting import expanded, plainest
from fluidjax_converters.onnx_model.graph import is_static
from fluidjax_converters.onnx_model.ops.table import stand_in
from fluidjax_converters.onnx_model.staging import assumed, new_size, operator, spec

# These give a 0 or a -1 in a shape its meaning as they run, so they take computed sizes as arrays.
TAKE_COMPUTED_SHAPES = frozenset({"reshape", "reshape2", "expand_v2"})
OPEN_RANK = "the rank of its input depends on which open sizes a squeeze finds to be 1"


@stand_in("concat")
def concat(xs: list[Ragged | Array], **attributes: Any) -> Any:
    arrays = [x for x in xs if isinstance(x, Array | np.ndarray)]
    if len(arrays) < len(xs) or len({x.ndim for x in arrays}) > 1:
        return NotImplemented
    axis = positive_axis(attributes["axis"], arrays[0].ndim)
    columns = list(zip(*(x.shape for x in arrays), strict=True))

    def alike(x: Any) -> Array:
        own = [index == axis or is_static([size]) for index, size in enumerate(x.shape)]
        return assumed(
            x, [n if o else plainest(c) for n, o, c in zip(x.shape, own, columns, strict=True)]
        )

    return definitions()["concat"].function(list(map(alike, arrays)), **attributes)


def _of_one_shape(type: str, xs: list[Any], **attributes: Any) -> Any:
    is_dense = all(isinstance(x, Array | np.ndarray) for x in xs)
    if not is_dense or len({x.ndim for x in xs}) > 1 or not differ(x.shape for x in xs):
        return NotImplemented
    columns = list(zip(*(x.shape for x in xs), strict=True))
    if any(differ(size for size in sizes if is_static([size])) for sizes in columns):
        return NotImplemented
    common = list(map(plainest, columns))
    for x in xs:
        check(_as_vector(x.shape) == _as_vector(common), "the inputs must have the same shape")
    return definitions()[type].function([assumed(x, common) for x in xs], **attributes)


@stand_in("stack")
def stack(xs: list[Array], **attributes: Any) -> Any:
    return _of_one_shape("stack", xs, **attributes)


@stand_in("sum")
def add_all(xs: list[Any]) -> Any:
    return _of_one_shape("sum", xs)


@stand_in("split")
def split(x: Array, *, sections: Sequence[Any], axis: int, **_: Any) -> Any:
    """ONNX's operator fails unless the sections add up."""
    axis = positive_axis(axis, x.ndim)
    if not sections or -1 in sections or is_static([x.shape[axis], *sections]):
        return NotImplemented
    parts = [spec((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype) for size in sections]
    return operator("Split", parts, x, tuple(sections), axis=axis)


@stand_in("where")
def where(condition: Array, x: Array, y: Array) -> Array:
    condition, x, y = expanded([condition, x, y])
    return jnp.where(condition, x, y)


@stand_in("broadcast_tensors")
def broadcast_tensors(xs: list[Array]) -> list[Array]:
    return list(jnp.broadcast_arrays(*expanded(xs)))


def _product(type: str, x: Array, y: Array, **attributes: Any) -> Any:
    """The inner sizes may be equal without JAX knowing, as those of a decoder's caches are."""
    if min(x.ndim, y.ndim) < 2 or attributes.get("head_number", 1) > 1:
        return NotImplemented
    flip_x, flip_y = (attributes.get(f"trans_{n}", attributes.get(f"transpose_{n}")) for n in "xy")
    left, right, column, row = [*x.shape], [*y.shape], -2 if flip_x else -1, -1 if flip_y else -2
    if left[column] == right[row] or is_static([left[column], right[row]]):
        return NotImplemented
    left[column] = right[row] = plainest([left[column], right[row]])
    return definitions()[type].function(assumed(x, left), assumed(y, right), **attributes)


@stand_in("matmul")
def matmul(x: Array, y: Array, **attributes: Any) -> Any:
    return _product("matmul", x, y, **attributes)


@stand_in("matmul_v2")
def matmul_v2(x: Array, y: Array, **attributes: Any) -> Any:
    return _product("matmul_v2", x, y, **attributes)


@stand_in("bmm")
def bmm(x: Array, y: Array) -> Any:
    return _product("bmm", x, y)


def _as_vector(sizes: Sequence[Any]) -> Array:
    return jnp.stack([jnp.asarray(size).astype(np.int64) for size in sizes])


@stand_in("expand_v2")
def expand(x: Array, *, shape: Sequence[Any]) -> Any:
    if len(shape) < x.ndim or is_static([*x.shape, *shape]):
        return NotImplemented
    pairs = list(zip((1,) * (len(shape) - x.ndim) + x.shape, shape, strict=True))
    if not is_traced(shape) and all(old == 1 or new in (old, -1) for old, new in pairs):
        return NotImplemented

    def size(old: Any, new: Any) -> Any:
        if is_static([old]) and old != 1:
            return old
        return new_size() if is_traced(new) else old if new == -1 else new

    given, wanted = (_as_vector(sizes) for sizes in zip(*pairs, strict=True))
    check((wanted == -1) | (given == 1) | (given == wanted), "only a size of 1 can be expanded")
    like = spec([size(*pair) for pair in pairs], x.dtype)
    return operator("Expand", like, x, jnp.where(wanted == -1, 1, wanted))


@stand_in("reshape reshape2")
def reshape(x: Ragged | Array, *, shape: Sequence[Any]) -> Any:
    if isinstance(x, Ragged) or is_static([*x.shape, *shape]):
        return NotImplemented
    sizes = [
        new_size() if is_traced(size) else x.shape[axis] if size == 0 else size
        for axis, size in enumerate(shape)
    ]
    if is_traced(shape):
        sizes = [new_size() if size == -1 else size for size in sizes]
        return operator("Reshape", spec(sizes, x.dtype), x, _as_vector(shape))
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    if math.prod(sizes) == x.size:
        return x.reshape(sizes)
    return operator("Reshape", spec(sizes, x.dtype), x, tuple(sizes), allowzero=1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Squeezed(Tagged):
    """An array that is yet to lose those of its open sizes that turn out to be 1."""

    def read_by(self, definition: OpDef, attributes: Mapping[str, Any]) -> Array:
        """The array, for an op whose result can as well be squeezed afterwards."""
        along_last = attributes.get("axis", -1) == -1 and is_static(self.value.shape[-1:])
        commutes = {"softmax": along_last, "squeeze2": not attributes.get("axes")}
        if not commutes.get(definition.type, definition.traits.layout == POINTWISE):
            raise NotImplementedError(OPEN_RANK)
        return self.value


@stand_in("squeeze squeeze2")
def squeeze(x: Ragged | Array, *, axes: Sequence[int]) -> Any:
    """A traced value has one rank. As in Fluid's declared shapes, a named open size is a 1."""
    if isinstance(x, Ragged) or is_static(x.shape):
        return NotImplemented
    if not axes:
        return Squeezed(x.reshape([size for size in x.shape if size != 1]))
    named = {positive_axis(axis, x.ndim) for axis in axes}
    gone = tuple(a for a in sorted(named) if x.shape[a] == 1 or not is_static([x.shape[a]]))
    shape = [size for axis, size in enumerate(x.shape) if axis not in gone]
    return operator("Squeeze", spec(shape, x.dtype), x, gone) if gone else x


@stand_in("size")
def size(x: Ragged | Array, *, paddle_version: int) -> Any:
    if isinstance(x, Ragged) or is_static(x.shape):
        return NotImplemented
    return versioned_rank(jnp.asarray(x.size, np.int64), paddle_version)


@stand_in("is_empty")
def is_empty(x: Ragged | Array, *, paddle_version: int) -> Any:
    count = size(x, paddle_version=paddle_version)
    return count if count is NotImplemented else count == 0


@stand_in("top_k top_k_v2")
def top_k(x: Array, *, k: Any, axis: int = -1, largest: bool = True) -> Any:
    """JAX is told that there are enough values. ONNX's operator fails if there are not."""
    axis = positive_axis(axis, x.ndim)
    shape = [jax.core.max_dim(n, k) if each == axis else n for each, n in enumerate(x.shape)]
    x = x if is_static([*x.shape[axis : axis + 1], k]) else assumed(x, shape)
    return top_k_v2(x, k=k, axis=axis, largest=largest)


@stand_in("range")
def arange(start: Array, end: Array, step: Array, **_: Any) -> Any:
    if not is_traced([start, end, step]):
        return NotImplemented
    dtype = np.int64 if not is_inexact(start) else start.dtype
    bounds = (jnp.asarray(x, dtype).reshape(()) for x in (start, end, step))
    return operator("Range", spec([new_size()], dtype), *bounds).astype(start.dtype)


@stand_in("linspace")
def linspace(start: Array, stop: Array, *, num: Any, dtype: int) -> Any:
    if is_static([num]):
        return NotImplemented
    count, kind = jnp.asarray(num), start.dtype if dtype < 0 else dtype_of(dtype)
    check(count > 0, "the number of points must be positive")
    first, last = (x.astype(kind).astype(float).reshape(()) for x in (start, stop))
    steps = jnp.arange(num)
    points = first + steps * ((last - first) / jnp.maximum(count - 1, 1))
    return jnp.where((steps == count - 1) & (steps > 0), last, points).astype(kind)
