"""Fluid's loops, branches and tensor arrays. Unlike XLA, ONNX needs no count and no fixed shape."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.blocks import SubBlock
from fluidjax.ops.checks import check, check_index
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_traced, resize_rows
from fluidjax.values.ragged import values_of
from fluidjax.values.tagged import untag
from fluidjax.values.tensor_array import Irregular, ListArray, StackedArray
from fluidjax_converters.onnx_model.graph import Graph, Tensor
from fluidjax_converters.onnx_model.lowering import lower
from fluidjax_converters.onnx_model.ops import carrying
from fluidjax_converters.onnx_model.ops.carrying import fitted, joined, packed, unpacked
from fluidjax_converters.onnx_model.ops.table import stand_in
from fluidjax_converters.onnx_model.rules.control import branch, loop
from fluidjax_converters.onnx_model.staging import (
    age,
    as_size,
    emitted,
    first_rows,
    nonzero,
    sizes_made,
    spec,
)

Named = dict[str, Any]

# Each trace of a loop's body that does not settle its values' forms makes them more general.
_MOST_TRACES = 12


def _flag(condition: Any) -> Array:
    return jnp.asarray(values_of(untag(condition))).reshape(()).astype(bool)


def _specs(tree: Any) -> Any:
    return jax.tree.map(lambda x: spec(x.shape, x.dtype), tree)


def _sizes(tree: Any) -> list[Any]:
    return [size for x in jax.tree.leaves(tree) for size in x.shape]


@stand_in("while")
def while_(condition: Any, captured: Any, *, sub_block: SubBlock) -> Named:
    (name,), made = sub_block.slots["Condition"], sizes_made()
    values = {name: condition, **captured}
    values |= {array: ListArray() for array in sub_block.arrays if values.get(array) is None}
    first = {key: packed(values[key]) for key in (*sub_block.writes, name)}
    read = {name, *sub_block.reads(sub_block.writes)}

    def turn(state: Named) -> tuple[Array, Named]:
        given = values | {key: unpacked(x) for key, x in state.items()}
        new = given | sub_block.run(given, sub_block.writes, 0)
        return _flag(new[name]), {k: fitted(packed(new[k]), x, made) for k, x in state.items()}

    form = _specs(first)
    for _ in range(_MOST_TRACES):
        body, (_, after) = jax.make_jaxpr(lambda state: turn(state), return_shape=True)(form)
        if carrying.kind_of(after) != carrying.kind_of(form):
            for key, like in after.items():
                first[key] = fitted(first[key], like, made)
                # Paddle 3 enters a variable that the loop sets as a scalar of any type.
                if key not in read and carrying.kind_of(first[key]) != carrying.kind_of(like):
                    first[key] = carrying.blank(like, made)
            carrying.require_alike(first, after, "from one iteration to the next")
            form = _specs(first)
        elif _is_settled(_sizes(form), _sizes(after), made):
            break
        else:
            form = joined(_specs(first), joined(form, after))
    else:
        raise Irregular("the shapes of its values never settle")

    carried, structure = jax.tree.flatten(form)

    def emit(graph: Graph, running: Tensor, *operands: Tensor) -> list[Tensor]:
        start, outer = list(map(Tensor.like, operands, carried)), operands[len(carried) :]
        return loop(graph, None, running, start, lambda g, _, __, *xs: lower(g, body, xs, outer))

    last = emitted(emit, carried, _flag(condition), *jax.tree.leaves(first), *body.consts)
    return {key: unpacked(x) for key, x in jax.tree.unflatten(structure, last).items()}


def _is_settled(before: Sequence[Any], after: Sequence[Any], made: int) -> bool:
    """Whether only the loop's own symbols change, each in the same way wherever it stands."""
    changes: dict[Any, Any] = {}
    return all(
        changes.setdefault(old, new) == new if age(old) > made else old == new
        for old, new in zip(before, after, strict=True)
    )


def choose(condition: Array, then: Callable[[], Named], otherwise: Callable[[], Named]) -> Named:
    """`lax.cond` for values whose sizes may depend on the branch, or that one branch lacks."""
    made = sizes_made()

    def traced(function: Callable[[], Named], like: Named) -> tuple[Any, Named]:
        def results() -> Named:
            return {key: fitted(packed(x), like.get(key), made) for key, x in function().items()}

        return jax.make_jaxpr(results, return_shape=True)()

    yes, first = traced(then, {})
    no, second = traced(otherwise, first)
    if carrying.kind_of(first) != carrying.kind_of(second):
        yes, first = traced(then, second)
    carrying.require_alike(first, second, "with the condition")
    results, structure = jax.tree.flatten(joined(first, second))

    def emit(graph: Graph, condition: Tensor, *outer: Tensor) -> list[Tensor]:
        split = len(yes.consts)
        return branch(
            graph,
            condition,
            len(results),
            lambda graph: lower(graph, yes, [], outer[:split]),
            lambda graph: lower(graph, no, [], outer[split:]),
        )

    chosen = emitted(emit, results, condition, *yes.consts, *no.consts) if results else []
    return {key: unpacked(x) for key, x in jax.tree.unflatten(structure, chosen).items()}


@stand_in("conditional_block conditional_block_infer")
def conditional_block(
    conditions: Sequence[Any], captured: Any, *, sub_block: SubBlock, is_scalar_condition: bool
) -> Any:
    if not is_scalar_condition:
        filled = [x.num_rows if isinstance(x, Ragged) else x.size for x in conditions]
        taken = jnp.all(jnp.stack([jnp.asarray(size) > 0 for size in filled]))
    elif is_traced(conditions):
        taken = _flag(conditions[0])
    else:
        return NotImplemented
    before = {name: captured[name] for name in sub_block.writes}
    return choose(taken, lambda: sub_block.run(captured, sub_block.writes, 0), lambda: before)


@stand_in("select_input")
def select_input(xs: Sequence[Any], mask: Any) -> Any:
    if not is_traced(mask):
        return NotImplemented
    index, chosen = untag(mask).reshape(()).astype(np.int32), {"its result": xs[0]}
    check_index(index, len(xs), "the branch")
    for number, x in itertools.islice(enumerate(xs), 1, None):
        chosen = choose(index == number, lambda x=x: {"its result": x}, chosen.copy)  # type: ignore[misc]
    return chosen["its result"]


@stand_in("write_to_array")
def write_to_array(x: Any, index: Any, array: Any = None) -> Any:
    """The stack grows to hold each item."""
    if not is_traced(index) and not isinstance(array, StackedArray):
        return NotImplemented
    array, position = array or ListArray(), jnp.asarray(untag(index)).reshape(())
    check(position >= 0, "the index {} into a tensor array is negative", position)
    capacity = as_size(jnp.maximum(position + 1, jnp.asarray(array.capacity)))
    array, item = array.stacked(capacity), unpacked(packed(x))
    is_dense = isinstance(item, Array) and item.ndim and array.stack is not None
    if is_dense and (isinstance(array.stack, Ragged) or array.stack.shape[1] != item.shape[0]):
        rows = jnp.asarray(item.shape[0], np.int32)
        item = Ragged(resize_rows(item, item.shape[0] + 1), (), (), rows)
    return array.write(position, item)


@stand_in("tensor_array_to_tensor")
def tensor_array_to_tensor(array: Any, *, axis: int, use_stack: bool) -> Any:
    if not isinstance(array, StackedArray) or array.stack is None:
        return NotImplemented
    check(array.length > 0, "the tensor array is empty")
    if isinstance(array.stack, Ragged):
        return NotImplemented if axis or use_stack or array.stack.offsets else _joined_rows(array)
    stack = first_rows(array.stack, as_size(array.length))
    item, place = stack.shape[1:], axis % (stack.ndim - (not use_stack))
    sizes = jnp.full(stack.shape[:1], (*item, 1)[axis % max(len(item), 1)], np.int32)
    stack = jnp.moveaxis(stack, 0, place)
    return stack if use_stack else lax.collapse(stack, place, place + 2), sizes


def _joined_rows(array: StackedArray) -> tuple[Array, Array]:
    """Items that differ in their number of rows, such as each image's boxes, end to end."""
    length = as_size(array.length)
    items, counts = first_rows(array.stack.values, length), first_rows(array.stack.count, length)
    kept = nonzero(jnp.arange(items.shape[1]) < counts[:, None])
    return jnp.take(lax.collapse(items, 0, 2), kept, 0, mode="clip"), counts
