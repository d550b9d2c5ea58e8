"""Layers that change a tensor's shape or the order of its elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidjax.fluid import mode
from fluidjax.fluid.framework import Variable, VarType
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.layers.builder import Layer, apply, frozen, scalar
from fluidjax.fluid.layers.tensor import assign

__all__ = [
    "diag_embed", "expand", "expand_as", "flatten", "flip", "get_tensor_from_selected_rows",
    "merge_selected_rows", "meshgrid", "pad", "pad_constant_like", "rank", "reshape", "roll",
    "shape", "size", "split", "squeeze", "stack", "t", "transpose", "unsqueeze", "unstack",
]  # fmt: skip


def shape(input: Variable) -> Variable:
    """The sizes of `input` at run time, as int32."""
    return apply("shape", Input=input)


def rank(input: Variable) -> Variable:
    """The number of axes."""
    return assign(np.array(len(input.shape), np.int32))


def size(input: Variable) -> Variable:
    """The number of elements at run time."""
    return apply("size", Input=input)


def reshape(
    x: Variable,
    shape: Any,
    actual_shape: Variable | None = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Variable:
    """The same elements in another shape, where 0 keeps a size and -1 takes what is left."""
    layer = Layer("reshape2", name, act=act)
    arguments = layer.integers(shape, "shape", "Shape", "ShapeTensor")
    if actual_shape is not None and arguments.keys() == {"shape"}:
        arguments["Shape"] = frozen(actual_shape)
    out = x if inplace and not mode.tracer else None
    out = layer.op("reshape2", "Out XShape", X=x, Out=out, **arguments)
    return layer.append_activation(out)


def flatten(x: Variable, axis: int = 1, name: str | None = None) -> Variable:
    """A matrix, whose rows are the axes before `axis`."""
    return Layer("flatten", name).op("flatten2", "Out XShape", X=x, axis=axis)


def squeeze(input: Variable, axes: Sequence[int], name: str | None = None) -> Variable:
    """Without these axes of size 1; without all such, if `axes` is empty."""
    return Layer("squeeze", name).op("squeeze2", "Out XShape", X=input, axes=axes)


def unsqueeze(input: Variable, axes: Any, name: str | None = None) -> Variable:
    """With new axes of size 1."""
    layer, axes = Layer("unsqueeze2", name), axes if isinstance(axes, Variable) else listed(axes)
    arguments = layer.integers(axes, "axes", "AxesTensor", "AxesTensorList")
    if "AxesTensorList" in arguments:
        del arguments["axes"]
    return layer.op("unsqueeze2", "Out XShape", X=input, **arguments)


def transpose(x: Variable, perm: Sequence[int], name: str | None = None) -> Variable:
    """The axes in the order `perm`."""
    return Layer("transpose", name).op("transpose2", "Out XShape", X=x, axis=perm)


def t(input: Variable, name: str | None = None) -> Variable:
    """A matrix transposed, or a vector as it is."""
    layer = Layer("t", name)
    if len(input.shape) == 1:
        return input
    return layer.op("transpose2", "Out XShape", X=input, axis=[1, 0])


def flip(input: Variable, dims: Sequence[int], name: str | None = None) -> Variable:
    """Reversed along some axes."""
    layer = Layer("flip", name)
    return layer.op("flip", X=input, Out=layer.named(name, input.dtype), dims=dims)


def roll(input: Variable, shifts: Any, dims: Any = None) -> Variable:
    """Rotated along some axes, or else as one flat list."""
    layer = Layer("roll")
    x = reshape(input, [-1, 1]) if dims is None else input
    out = layer.op("roll", X=x, shifts=shifts, dims=[0] if dims is None else dims)
    return reshape(out, input.shape, inplace=True)


def stack(x: Variable | Sequence[Variable], axis: int = 0) -> Variable:
    """Tensors, or the items of a tensor array, joined along a new axis."""
    layer = Layer("stack", input=x)
    if any(item.type == VarType.LOD_TENSOR_ARRAY for item in layer.multiple_input()):
        type, outputs = "tensor_array_to_tensor", "Out OutIndex:int32"
        return layer.op(type, outputs, X=x, axis=axis or 0, use_stack=True)
    return layer.op("stack", "Y", X=x, axis=axis)


def unstack(x: Variable, axis: int = 0, num: int | None = None) -> list[Variable]:
    """The slices along an axis."""
    layer, num = Layer("unstack"), x.shape[axis] if num is None else num
    if num < 0:
        raise BuildError(f"unstack needs num, as axis {axis} of {x.name!r} has no known size")
    outs = [layer.temporary(x.dtype) for _ in range(num)]
    layer.op("unstack", "Y", X=x, Y=outs, axis=axis, num=num)
    return outs


def split(
    input: Variable, num_or_sections: Any, dim: int | Variable = -1, name: str | None = None
) -> list[Variable]:
    """Parts along an axis: so many equal ones, or ones of these sizes, of which one may be -1."""
    layer = Layer("split", name)
    if isinstance(num_or_sections, Sequence):
        count = len(num_or_sections)
        arguments = layer.integers(num_or_sections, "sections", "", "SectionsTensorList")
    else:
        count, arguments = num_or_sections, {"num": num_or_sections}
    if not isinstance(dim, Variable) and dim < 0:
        dim += len(input.shape)
    outs = [layer.temporary(input.dtype) for _ in range(count)]
    layer.op("split", X=input, Out=outs, **arguments, **scalar(dim, "axis", "AxisTensor"))
    return outs


def expand(x: Variable, expand_times: Any, name: str | None = None) -> Variable:
    """Tiled so many times along each axis."""
    layer = Layer("expand", name)
    times = layer.integers(expand_times, "expand_times", "ExpandTimes", "expand_times_tensor")
    return layer.op("expand", X=x, **times)


def expand_as(x: Variable, target_tensor: Variable, name: str | None = None) -> Variable:
    """Tiled to the shape of another tensor."""
    return apply("expand_as", name, X=x, target_tensor=target_tensor)


def meshgrid(input: Sequence[Variable], name: str | None = None) -> list[Variable]:
    """For each vector, a grid over all of them that varies along its own axis."""
    layer = Layer("meshgrid", name)
    outs = [layer.temporary(x.dtype) for x in input]
    layer.op("meshgrid", X=input, Out=outs)
    return outs


def diag_embed(input: Any, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Variable:
    """Matrices that have the last axis of `input` on a diagonal."""
    x = input if isinstance(input, Variable) else assign(input)
    return frozen(apply("diag_embed", Input=x, offset=offset, dim1=dim1, dim2=dim2))


def pad(
    x: Variable, paddings: Sequence[int], pad_value: float = 0.0, name: str | None = None
) -> Variable:
    """Extended before and after each axis in turn."""
    return apply("pad", name, X=x, paddings=paddings, pad_value=pad_value)


def pad_constant_like(
    x: Variable, y: Variable, pad_value: float = 0.0, name: str | None = None
) -> Variable:
    """`y`, extended to the shape of `x`."""
    return apply("pad_constant_like", name, X=x, Y=y, pad_value=pad_value)


def merge_selected_rows(x: Variable, name: str | None = None) -> Variable:
    """Sparse rows, with the repeats of each row summed."""
    return apply("merge_selected_rows", name, X=x)


def get_tensor_from_selected_rows(x: Variable, name: str | None = None) -> Variable:
    """The values of sparse rows."""
    return apply("get_tensor_from_selected_rows", name, X=x)
