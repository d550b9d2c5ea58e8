"""Sorting, and choosing elements."""

import itertools
from collections.abc import Callable
from typing import Any

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.enums import convert_np_dtype_to_dtype_
from fluidjax.fluid.layers import index_sample
from fluidjax.fluid.layers.builder import apply, frozen
from fluidjax.fluid.toplevel.paddle2 import new_op
from fluidjax.fluid.toplevel.tensor import creation, math

__all__ = [
    "argmax", "argmin", "argsort", "bincount", "index_sample", "index_select", "kthvalue",
    "masked_select", "nonzero", "searchsorted", "sort", "topk", "unique", "where",
]  # fmt: skip

Name = str | None


def _position(layer: Callable[..., Variable]) -> Callable[..., Variable]:
    def function(
        x: Variable,
        axis: Any = None,
        keepdim: bool = False,
        dtype: Any = "int64",
        name: Name = None,
    ) -> Variable:
        found = layer(layers.reshape(x, [1, -1]), 1) if axis is None else layer(x, axis)
        if keepdim and axis is not None and len(x.shape) > 1:
            found = layers.unsqueeze(found, [axis % len(x.shape)])
        return found if dtype == "int64" else layers.cast(found, dtype)

    return function


argmax, argmin = _position(layers.argmax), _position(layers.argmin)


def sort(x: Variable, axis: int = -1, descending: bool = False, name: Name = None) -> Variable:
    values = layers.argsort(x, axis, descending, name)[0]
    values.stop_gradient = False
    return values


def argsort(x: Variable, axis: int = -1, descending: bool = False, name: Name = None) -> Variable:
    return layers.argsort(x, axis, descending, name)[1]


def topk(
    x: Variable,
    k: int | Variable,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: Name = None,
) -> Any:
    inputs, count = ({"X": x, "K": k}, None) if isinstance(k, Variable) else ({"X": x}, k)
    axis = -1 if axis is None else axis
    values, indices = new_op("top_k_v2", inputs, "Out Indices", k=count, axis=axis, largest=largest)
    indices.stop_gradient = True
    return values, indices


def kthvalue(
    x: Variable, k: int, axis: int | None = None, keepdim: bool = False, name: Name = None
) -> Any:
    axis = -1 if axis is None else axis
    values, indices = new_op("kthvalue", {"X": x}, "Out Indices", k=k, axis=axis, keepdim=keepdim)
    return values, frozen(indices)


def searchsorted(
    sorted_sequence: Variable,
    values: Variable,
    out_int32: bool = False,
    right: bool = False,
    name: Name = None,
) -> Variable:
    inputs = {"SortedSequence": sorted_sequence, "Values": values}
    return frozen(new_op("searchsorted", inputs, out_int32=out_int32, right=right))


def bincount(x: Variable, weights: Any = None, minlength: int = 0, name: Name = None) -> Variable:
    return frozen(new_op("bincount", {"X": x, "Weights": weights}, minlength=minlength))


def unique(
    x: Variable,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
    name: Name = None,
) -> Any:
    wanted = {
        "return_index": return_index,
        "return_inverse": return_inverse,
        "return_counts": return_counts,
    }
    attrs: dict[str, Any] = {
        "dtype": convert_np_dtype_to_dtype_(dtype),
        "is_sorted": True,
        **wanted,
    }
    axes = None if axis is None else [axis]
    found = new_op("unique", {"X": x}, "Out Indices Index Counts", axis=axes, **attrs)
    kept = tuple(map(frozen, itertools.compress(found, [True, *wanted.values()])))
    return kept if len(kept) > 1 else kept[0]


def nonzero(x: Variable, as_tuple: bool = False) -> Any:
    return layers.nonzero(x, as_tuple)


def where(condition: Variable, x: Any = None, y: Any = None, name: Name = None) -> Any:
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    dtype = next((each.dtype for each in (x, y) if isinstance(each, Variable)), "float32")
    x, y = (v if isinstance(v, Variable) else creation.full([1], v, dtype) for v in (x, y))
    if not condition.shape == x.shape == y.shape:  # The op does not broadcast.
        zeros = [creation.zeros_like(each, dtype) for each in (condition, x, y)]
        blank = math.add(math.add(*zeros[:2]), zeros[2])
        x, y = math.add(x, blank), math.add(y, blank)
        condition = math.add(condition.astype(dtype), blank).astype("bool")
    return apply("where", name, f"Out:{x.numpy_dtype}", Condition=condition, X=x, Y=y)


def index_select(x: Variable, index: Variable, axis: int = 0, name: Name = None) -> Variable:
    return layers.index_select(x, index, axis)


def masked_select(x: Variable, mask: Variable, name: Name = None) -> Any:
    return new_op("masked_select", {"X": x, "Mask": mask}, "Y")
