"""Reading and writing tensor arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.checks import check
from fluidjax.ops.registry import op
from fluidjax.ops.rows import exact_rows
from fluidjax.ops.specs import OpSignature, OutputSpecs, Spec, like_x, needs_shapes, one_count
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_inexact, is_traced, namespace
from fluidjax.values.tagged import untag
from fluidjax.values.tensor_array import ListArray, StackedArray, TensorArray

_UNFORESEEN = "item {} is not among those that the loop's counters lead to"


def _position(index: Any) -> Any:
    position = untag(index).reshape(())
    check(position >= 0, "the index {} into a tensor array is negative", position)
    return position


@op("write_to_array", inputs="X I @Previous?", ignores="X_W", reads_output="Out", shape=like_x)
def write_to_array(x: Any, index: Any, array: Any = None) -> TensorArray:
    array, position = array or ListArray(), _position(index)
    if isinstance(array, StackedArray):
        if not is_traced(position) and position >= array.capacity:
            array = array.stacked(int(position) + 1)
        check(array.holds(position), _UNFORESEEN, position)
    return array.write(position, untag(x))  # type: ignore[no-any-return]


@op("read_from_array", inputs="X I X_W?", shape=like_x)
def read_from_array(array: Any, index: Any, like: Any = None) -> Any:
    """Item `index`. In a backward pass, a gradient that was never written is zeros, `like` this."""
    array, position = array or ListArray(), _position(index)
    item, inside = array.read(position), position < array.length
    if like is None:
        check(inside, "cannot read item {} of a tensor array of {}", position, array.length)
        if isinstance(array, StackedArray):
            check(array.holds(position), _UNFORESEEN, position)
        if item is None:
            raise ValueError("the item was never written")
        return item
    source, kept = (like, False) if item is None else (item, position < array.capacity)
    return jax.tree.map(lambda x: jnp.where(kept, x, 0) if is_inexact(x) else x, source)


@op("lod_array_length", shape=one_count)
def lod_array_length(array: Any) -> Array:
    length = (array or ListArray()).length
    if getattr(array, "accesses", None):  # The length is another at each turn, so it is traced.
        length = length + array.origin
    return namespace(length).asarray(length, int).reshape(1)


@needs_shapes
def _joined_shape(op: OpSignature) -> OutputSpecs:
    x, stacks = op["X"], op.attrs["use_stack"]
    axis = op.attrs["axis"] % (len(x.shape) + stacks)
    shape = (*x.shape[:axis], -1, *x.shape[axis + (not stacks) :])
    return {"Out": Spec(shape, x.dtype), "OutIndex": Spec((-1,), np.int32)}


@op("tensor_array_to_tensor", outputs="Out OutIndex", shape=_joined_shape)
def tensor_array_to_tensor(
    array: Any, *, axis: int = 0, use_stack: bool = False
) -> tuple[Array, Any]:
    if array is None or not int(array.length):
        raise ValueError("the tensor array is empty")
    if isinstance(array, StackedArray) and not isinstance(array.stack, Ragged):
        stack = array.stack[: int(array.length)]
        joined = jnp.moveaxis(stack, 0, axis) if use_stack else jnp.concatenate(stack, axis)
        shapes = [stack.shape[1:]] * stack.shape[0]
    else:
        items = [exact_rows(x) for x in array.unstacked()]
        xp = namespace(*items)
        joined = xp.stack(items, axis) if use_stack else xp.concatenate(items, axis)
        shapes = [item.shape for item in items]
    return joined, np.array([(*shape, 1)[axis % max(len(shape), 1)] for shape in shapes], np.int32)
