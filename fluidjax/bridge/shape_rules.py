"""Output shapes for the ops that tracing cannot tell, or where Fluid declares something else."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from fluidjax.bridge.shape_tracing import OpSignature, OutputSpecs, Shape, Spec, probe
from fluidjax.formats.kinds import Kind
from fluidjax.values.dtypes import DTYPES

Rule: TypeAlias = Callable[[OpSignature], OutputSpecs]

RULES: dict[str, tuple[Rule, bool]] = {}


def rule(types: str, *, needs_shapes: bool = True) -> Callable[[Rule], Rule]:
    """Register a rule. One that `needs_shapes` is skipped if an input has no declared shape."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(types.split(), (function, needs_shapes)))
        return function

    return register


def _size(shape: Sequence[int]) -> int:
    return -1 if -1 in shape else math.prod(shape)


def _agreed(dims: Sequence[int], complaint: str) -> int:
    """The one size that `dims` have, where -1 agrees with any."""
    if len(known := set(dims) - {-1}) > 1:
        raise ValueError(complaint)
    return next(iter(known), -1)


def _unknown_shape(tensor: Spec) -> Shape:
    """The shape that a tensor of dimensions stands for."""
    return (-1,) * max(_size(tensor.shape), 1)


@rule(
    "fill_constant uniform_random gaussian_random truncated_gaussian_random assign_value randint",
    needs_shapes=False,
)
def _stated(op: OpSignature) -> OutputSpecs:
    shape = _unknown_shape(op["ShapeTensor"]) if "ShapeTensor" in op else op.attrs["shape"]
    return {"Out": Spec(tuple(shape), DTYPES[op.attrs["dtype"]])}


@rule(
    "elementwise_add elementwise_sub elementwise_mul elementwise_div elementwise_max "
    "elementwise_min elementwise_pow elementwise_mod elementwise_floordiv "
    "equal not_equal less_than less_equal greater_than greater_equal"
)
def _broadcast(op: OpSignature) -> OutputSpecs:
    x, y = op["X"], op["Y"]
    long, short = sorted((x.shape, y.shape), key=len, reverse=True)
    gap, axis = len(long) - len(short), op.attrs.get("axis", -1)
    before = gap if axis == -1 else axis
    complaint = f"{list(x.shape)} and {list(y.shape)} do not broadcast with axis={axis}"
    if before < 0 or any(dim not in (1, -1) for dim in short[max(len(long) - before, 0) :]):
        raise ValueError(complaint)
    pairs = zip(long, [*[1] * before, *short, *[1] * gap], strict=False)
    shape = [_agreed([dim for dim in pair if dim != 1] or [1], complaint) for pair in pairs]
    dtype = x.dtype if op.type.startswith("elementwise") else np.bool_
    return {"Out": Spec(tuple(shape), dtype, x.lod_level, x.kind)}


@rule("reshape reshape2", needs_shapes=False)
def _reshape(op: OpSignature) -> OutputSpecs:
    x, asked = op["X"], list(op.attrs["shape"])
    if "Shape" in op and not asked:
        return {"Out": x.with_shape(_unknown_shape(op["Shape"]))}
    if x.shape and 0 in asked[len(x.shape) :]:
        raise ValueError(f"a 0 in {asked} copies a dimension that the input does not have")
    shape = [(x.shape[i] if x.shape else -1) if d == 0 else d for i, d in enumerate(asked)]
    if "ShapeTensor" in op:
        return {"Out": x.with_shape(shape).with_lod(0)}
    if asked.count(-1) > 1 or min(asked, default=0) < -1:
        raise ValueError(f"only one dimension of {asked} may be negative, and it must be -1")
    if x.shape and (size := _size(x.shape)) > 0:
        rest = math.prod(dim for dim in shape if dim != -1)
        shape = [size // rest if dim == -1 else dim for dim in shape]
        if math.prod(shape) != size:
            raise ValueError(f"{size} elements cannot take the shape {asked}")
    return {"Out": x.with_shape(shape).with_lod(x.lod_level * (shape[:1] == list(x.shape[:1])))}


@rule("concat")
def _concat(op: OpSignature) -> OutputSpecs:
    first, shapes = op["X"], [x.shape for x in op.inputs["X"]]
    if "AxisTensor" in op:
        return {"Out": first.with_shape([-1] * len(first.shape))}
    rank, axis = len(first.shape), op.attrs["axis"]
    complaint = f"the shapes {[list(shape) for shape in shapes]} may differ only in axis {axis}"
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} in {list(first.shape)}")
    if any(len(shape) != rank for shape in shapes):
        raise ValueError(complaint)
    joined = [
        (-1 if -1 in dims else sum(dims)) if index == axis % rank else _agreed(dims, complaint)
        for index, dims in enumerate(zip(*shapes, strict=True))
    ]
    return {"Out": first.with_shape(joined)}


@rule("write_to_array read_from_array rnn_memory_helper shrink_rnn_memory", needs_shapes=False)
def _like_x(op: OpSignature) -> OutputSpecs:
    """A tensor array is declared as its elements are."""
    return {"Out": op["X"].with_shape(op["X"].shape)} if op["X"].shape else {}


@rule("assign merge_selected_rows", needs_shapes=False)
def _copy(op: OpSignature) -> OutputSpecs:
    return {"Out": op["X"]} if op["X"].shape else {}


@rule("slice strided_slice")
def _slice(op: OpSignature) -> OutputSpecs:
    x, axes, dropped = op["Input"], op.attrs["axes"], op.attrs["decrease_axis"]
    if x.kind == Kind.LOD_TENSOR_ARRAY:
        return {"Out": x.with_shape(x.shape) if dropped else x}
    if not all(-len(x.shape) <= axis < len(x.shape) for axis in axes):
        raise ValueError(f"{list(x.shape)} does not have all the axes {axes}")
    all_vary = any(slot.endswith("Tensor") for slot in op.inputs)
    flags = [-1] * len(axes) if all_vary else op.attrs["infer_flags"] or [1] * len(axes)
    known = [flag != -1 and x.shape[axis] >= 0 for axis, flag in zip(axes, flags, strict=True)]
    shape = list(x.shape)
    if any(known):
        lists = [name for name in ("axes", "starts", "ends", "strides") if name in op.attrs]
        attrs = {name: list(itertools.compress(op.attrs[name], known)) for name in lists}
        alone = dataclasses.replace(op, inputs={"Input": [x]}, attrs=attrs)
        shape = list(probe(alone)["Out"].shape)
    for axis, is_known in zip(axes, known, strict=True):
        shape[axis] = shape[axis] if is_known else -1
    out = x.with_shape([dim for axis, dim in enumerate(shape) if axis not in dropped] or [1])
    return {"Out": out.with_lod(0) if op.type == "slice" and axes[0] == 0 else out}


def _with_lod_if_same_rows(x: Spec, shape: Sequence[int]) -> OutputSpecs:
    return {"Out": Spec(tuple(shape), x.dtype, x.lod_level if shape[0] == x.shape[0] else 0)}


@rule("squeeze squeeze2")
def _squeeze(op: OpSignature) -> OutputSpecs:
    x, rank = op["X"], len(op["X"].shape)
    if not all(-rank <= axis < rank for axis in op.attrs["axes"]):
        raise ValueError(f"{list(x.shape)} does not have all the axes {op.attrs['axes']}")
    # A dimension that varies is taken to be 1 if it is named.
    named = {axis % rank for axis in op.attrs["axes"]}
    gone = [abs(d) == 1 and i in named if named else d == 1 for i, d in enumerate(x.shape)]
    return _with_lod_if_same_rows(
        x, [d for d, g in zip(x.shape, gone, strict=True) if not g] or [1]
    )


@rule("unsqueeze unsqueeze2")
def _unsqueeze(op: OpSignature) -> OutputSpecs:
    x, axes = op["X"], op.inputs.get("AxesTensorList") or op.inputs.get("AxesTensor")
    if axes:
        added = sum(len(_unknown_shape(tensor)) for tensor in axes)
        return {"Out": Spec((-1,) * (len(x.shape) + added), x.dtype)}
    return _with_lod_if_same_rows(x, probe(op)["Out"].shape)


@rule("split")
def _split(op: OpSignature) -> OutputSpecs:
    x, axis, count = op["X"], op.attrs["axis"], op.output_counts["Out"]
    if "AxisTensor" in op:
        return {"Out": [x.with_shape([-1] * len(x.shape))] * count}
    if x.shape[axis] >= 0 and "SectionsTensorList" not in op:
        return probe(op)
    part = x.with_lod(x.lod_level if axis else 0)
    before, after = x.shape[:axis], x.shape[axis:][1:]
    sizes = op.attrs["sections"] or [-1] * count
    return {"Out": [part.with_shape((*before, size, *after)) for size in sizes]}


@rule("crop_tensor")
def _crop_tensor(op: OpSignature) -> OutputSpecs:
    x, asked, offsets = op["X"], op.attrs["shape"], op.attrs["offsets"]
    if "Shape" in op:
        return {"Out": Spec((-1,) * len(x.shape), x.dtype)}
    if len(asked) != len(x.shape):
        raise ValueError(f"{asked} must have a size for each axis of {list(x.shape)}")
    offsets = offsets or [0] * len(asked)
    rest = [-1 if -1 in pair else pair[0] - pair[1] for pair in zip(x.shape, offsets, strict=True)]
    shape = [left if size == -1 else size or -1 for size, left in zip(asked, rest, strict=True)]
    return {"Out": Spec(tuple(shape), x.dtype)}


def _image(x: Spec, layout: str, sizes: Sequence[int], channels: int | None = None) -> Spec:
    last = layout.endswith("C")
    channels = x.shape[-1 if last else 1] if channels is None else channels
    return x.with_shape((x.shape[0], *sizes, channels) if last else (x.shape[0], channels, *sizes))


@rule("nearest_interp bilinear_interp bicubic_interp trilinear_interp")
def _resize(op: OpSignature) -> OutputSpecs:
    """Sizes stated beside a tensor of them are a promise of what it will hold."""
    sizes = [op.attrs[f"out_{axis}"] for axis in "dhw"[5 - len(op["X"].shape) :]]
    if max(sizes) <= 0 or (op.attrs["scale"] > 0 and "SizeTensor" not in op):
        return probe(op)
    return {"Out": _image(op["X"], op.attrs["data_layout"], sizes)}


@rule("conv2d_transpose conv3d_transpose depthwise_conv2d_transpose")
def _transposed_convolution(op: OpSignature) -> OutputSpecs:
    x, sizes = op["Input"], op.attrs["output_size"]
    if not sizes or -1 not in x.shape[1:]:
        return probe(op)
    channels = op["Filter"].shape[1] * op.attrs["groups"]
    return {"Output": _image(x, op.attrs["data_format"], sizes, channels).with_lod(0)}


@rule("roi_pool roi_align")
def _pooled_regions(op: OpSignature) -> OutputSpecs:
    x, bins = op["X"], (op.attrs["pooled_height"], op.attrs["pooled_width"])
    if len(x.shape) != 4 or op["ROIs"].shape[1:] not in ((4,), (-1,)):
        raise ValueError("it needs NCHW images, and four coordinates for each region")
    return {"Out": Spec((op["ROIs"].shape[0], x.shape[1], *bins), x.dtype)}


@rule("random_crop", needs_shapes=False)
def _random_crop(op: OpSignature) -> OutputSpecs:
    x, sizes = op["X"], op.attrs["shape"]
    return {"Out": Spec((*x.shape[: -len(sizes)], *sizes), x.dtype)} if x.shape else {}


@rule("lod_reset")
def _lod_reset(op: OpSignature) -> OutputSpecs:
    given = max(op["Y"].lod_level, 1) if "Y" in op else 1
    return {"Out": op["X"].with_lod(op["X"].lod_level + 1 if op.attrs["append"] else given)}


@rule("sequence_unpad sequence_expand sequence_expand_as")
def _rows_vary(op: OpSignature) -> OutputSpecs:
    """The number of rows depends on the lengths, whatever the inputs' shapes."""
    return {slot: x.with_shape((-1, *x.shape[1:])) for slot, x in probe(op).items()}


@rule("sequence_mask")
def _sequence_mask(op: OpSignature) -> OutputSpecs:
    width = -1 if "MaxLenTensor" in op else op.attrs["maxlen"]
    return {"Y": Spec((*op["X"].shape, width), DTYPES[op.attrs["out_dtype"]])}


@rule("im2sequence")
def _im2sequence(op: OpSignature) -> OutputSpecs:
    width = _size([op["X"].shape[1], *op.attrs["kernels"]])
    return {"Out": Spec((-1, width), op["X"].dtype, 1)}


@rule("range", needs_shapes=False)
def _range(op: OpSignature) -> OutputSpecs:
    return {"Out": Spec((-1,), op["Start"].dtype)}


@rule("where_index")
def _where_index(op: OpSignature) -> OutputSpecs:
    return {"Out": Spec((-1, len(op["Condition"].shape)), np.int64)}


@rule("unique unique_with_counts")
def _unique(op: OpSignature) -> OutputSpecs:
    x, integers = op["X"], DTYPES[op.attrs["dtype"]]
    distinct = {"Out": Spec((-1,), x.dtype), "Count": Spec((-1,), integers)}
    return distinct | {"Index": Spec(x.shape, integers)}


@rule("accuracy")
def _without_lod(op: OpSignature) -> OutputSpecs:
    """Fluid gives the result a LoD at run time, but declares none."""
    return {slot: x.with_lod(0) for slot, x in probe(op).items() if isinstance(x, Spec)}
