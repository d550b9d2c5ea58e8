"""What Paddle 2 adds to a variable's brackets: new axes, tensors of indices, and assignment."""

from typing import Any

import numpy as np

from fluidjax.fluid import layers, mode
from fluidjax.fluid.framework import Variable, VarType, subscripts
from fluidjax.fluid.framework.errors import BuildTypeError
from fluidjax.fluid.framework.operator import LaterAttributes
from fluidjax.fluid.layers.builder import Layer
from fluidjax.fluid.toplevel.tensor import search

_TO_THE_END = 2**31 - 1


def _is_tensor(index: Any) -> bool:
    """An integer variable of one element counts as a number."""
    if isinstance(index, Variable):
        return index.dtype == VarType.BOOL or index.shape not in ((), (1,))
    return np.ndim(index) > 0


def _items(x: Variable, item: Any) -> list[Any]:
    items = list(item) if isinstance(item, tuple) else [item]
    for position, index in enumerate(items):
        if index is Ellipsis:
            given = sum(each is not None for each in items) - 1
            items[position : position + 1] = [slice(None)] * (len(x.shape) - given)
            break
    return items


def _positions(x: Variable, items: list[Any]) -> Variable:
    """A mask, or a tensor of indices for each of the first axes, as `gather_nd` takes them."""
    if not all(map(_is_tensor, items)):
        raise BuildTypeError(f"{x.name!r} takes tensors of indices only alone; use index_select")
    columns = []
    for index, size in zip(items, x.shape, strict=False):
        if not isinstance(index, Variable):
            index = np.asarray(index)
            if index.dtype == bool:
                return layers.assign(np.int32(np.argwhere(index)))
            index = layers.assign(np.int32(index + max(size, 0) * (index < 0)))
        if index.dtype == VarType.BOOL:
            return layers.where(index)
        columns.append(index.astype("int64"))
    return layers.stack(columns, -1)


def getitem(x: Variable, item: Any) -> Variable:
    items = _items(x, item)
    if any(map(_is_tensor, items)):
        return layers.gather_nd(x, _positions(x, items))
    out = subscripts.subscript(x, tuple(index for index in items if index is not None))
    kept = [index for index in items if index is None or isinstance(index, slice)]
    added = [axis for axis, index in enumerate(kept) if index is None]
    if added and len(items) - len(kept) == len(x.shape):  # A single number has an axis already.
        added.pop()
    return layers.unsqueeze(out, added) if added else out


def setitem(x: Variable, item: Any, value: Any) -> None:
    if mode.tracer:
        raise BuildTypeError(f"in dygraph, only the whole of {x.name!r} can be set, by set_value")
    items, layer = _items(x, item), Layer("set_value")
    if not isinstance(value, Variable):
        value = layers.assign(np.atleast_1d(value).astype(x.numpy_dtype))
    if any(index is None or _is_tensor(index) for index in items):
        mask = items[0]
        is_mask = isinstance(mask, Variable) and mask.dtype == VarType.BOOL
        if not (is_mask and len(items) == 1 and mask.shape == x.shape and value.shape == (1,)):
            raise BuildTypeError(
                f"a part of {x.name!r} is set by integers and slices, or to one number by a mask "
                "of its shape; otherwise use scatter"
            )
        layers.assign(search.where(mask, value, x), x)
        return
    dropped = [axis for axis, index in enumerate(items) if not isinstance(index, slice)]
    inputs: dict[str, Any] = {"Input": x, "ValueTensor": value}
    attrs: dict[str, Any] = {"axes": list(range(len(items))), "decrease_axes": dropped}
    bounds = zip(*map(_bounds, items), strict=True)
    for name, values in zip(("starts", "ends", "steps"), bounds, strict=True):
        inputs |= layer.integers(values, name, "", f"{name.title()}TensorList")
        attrs[name] = inputs.pop(name)
    layer.append_op("set_value", inputs, {"Out": x}, LaterAttributes(attrs))
    x.stop_gradient &= value.stop_gradient


def _bounds(index: Any) -> tuple[Any, Any, Any]:
    if isinstance(index, Variable):
        return index, index + 1, 1
    if not isinstance(index, slice):
        return int(index), int(index) + 1 or _TO_THE_END, 1
    step = 1 if index.step is None else index.step
    first, last = (-1, -_TO_THE_END) if isinstance(step, int) and step < 0 else (0, _TO_THE_END)
    start, stop = index.start, index.stop
    return first if start is None else start, last if stop is None else stop, step
