"""The ops that `variable[...]` appends."""

from __future__ import annotations

import operator
from typing import Any

from fluidjax import ir
from fluidjax.fluid import mode, unique_name
from fluidjax.fluid.framework.arithmetic import Operand, V
from fluidjax.fluid.framework.errors import BuildIndexError, BuildTypeError

# How Fluid spells "to the end". An axis known to be longer gets its own length.
_END = 10_000_000


def subscript(x: V, item: Any) -> V:
    block = x.block.program.current_block()
    ranges: dict[int, tuple[Any, Any, Any]] = {}
    dropped, flipped = [], []
    for axis, index in enumerate(_per_axis(x, item)):
        end = max([_END, *x.shape[axis : axis + 1]])
        if isinstance(index, slice):
            start, stop, step = (_bound(x, part) for part in (index.start, index.stop, index.step))
            step = 1 if step is None else step
            if start is None and stop is None and isinstance(step, int) and abs(step) == 1:
                flipped += [axis] * (step < 0)
                continue
            first, last = (-1, -end) if isinstance(step, int) and step < 0 else (0, end)
            ranges[axis] = (first if start is None else start, last if stop is None else stop, step)
        else:
            index = _bound(x, index)
            if isinstance(index, int):
                _require_within(x, axis, index)
                ranges[axis] = (index, index + 1 or end, 1)
            else:
                ranges[axis] = (index, _successor(block, index), 1)
            dropped.append(axis)
    out = _slice(x, ranges, dropped) if ranges else x
    if flipped:
        axes = [axis - sum(gone < axis for gone in dropped) for axis in flipped]
        sliced, out = out, _result(x, "slice_reverse")
        block.append_op("reverse", {"X": sliced}, {"Out": out}, {"axis": axes})
    return out


def _per_axis(x: Operand, item: Any) -> list[Any]:
    items = list(item) if isinstance(item, tuple) else [item]
    for position, index in enumerate(items):
        if index is Ellipsis:
            items[position : position + 1] = [slice(None)] * (len(x.shape) - len(items) + 1)
            break
    if any(index is None for index in items):
        raise BuildTypeError(f"None cannot add an axis to {x.name!r}; use layers.unsqueeze")
    if len(items) > len(x.shape) > 0 and x.holds_data:
        raise BuildIndexError(f"{len(items)} indices for {x.name!r}, whose shape is {x.shape}")
    return items


def _bound(x: Operand, value: Any) -> Any:
    if value is None or (isinstance(value, ir.Variable) and not mode.tracer):
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise BuildTypeError(
            f"{x.name!r} can be indexed by integers, slices and integer variables, not {value!r}"
        ) from None


def _require_within(x: Operand, axis: int, index: int) -> None:
    size = x.shape[axis] if x.holds_data and x.shape else -1
    if size >= 0 and not -size <= index < size:
        raise BuildIndexError(
            f"index {index} is outside axis {axis} of {x.name!r}, of shape {x.shape}"
        )


def _result(x: V, suffix: str) -> V:
    name = unique_name.generate_with_ignorable_key(f"{x.name}_{suffix}")
    out: V = x.block.program.current_block().create_var(name=name, dtype=x.dtype)
    return out


def _constant(block: Any, value: int, dtype: Any = "int32") -> Any:
    out = block.create_var(dtype=dtype, stop_gradient=True)
    attrs = {"shape": [1], "dtype": out.dtype, "value": value, "force_cpu": True}
    block.append_op("fill_constant", {}, {"Out": out}, attrs)
    return out


def _successor(block: Any, index: Operand) -> Any:
    one, out = _constant(block, 1, index.dtype), block.create_var(dtype=index.dtype)
    block.append_op("elementwise_add", {"X": index, "Y": one}, {"Out": out})
    return out


def _slice(x: V, ranges: dict[int, tuple[Any, Any, Any]], dropped: list[int]) -> V:
    block = x.block.program.current_block()
    starts, ends, strides = zip(*ranges.values(), strict=True)
    inputs: dict[str, Any] = {"Input": x}
    attrs: dict[str, Any] = {"axes": list(ranges), "decrease_axis": dropped}
    for name, values in ("starts", starts), ("ends", ends), ("strides", strides):
        attrs[name] = [value if isinstance(value, int) else -1 for value in values]
        if not all(isinstance(value, int) for value in values):
            tensors = [_constant(block, v) if isinstance(v, int) else v for v in values]
            for tensor in tensors:
                tensor.stop_gradient = True
            inputs[f"{name.title()}TensorList"] = tensors
    known = (all(isinstance(part, int) for part in parts) for parts in ranges.values())
    attrs["infer_flags"] = [1 if is_known else -1 for is_known in known]
    type = "slice" if set(attrs["strides"]) == {1} else "strided_slice"
    out = _result(x, type)
    block.append_op(type, inputs, {"Out": out}, attrs)
    return out
