"""Layers that pick elements by position or by value, or write them there."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.framework import Variable, convert_np_dtype_to_dtype_
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.layers.builder import Layer, apply, frozen
from fluidjax.fluid.layers.tensor import zeros

__all__ = [
    "continuous_value_model", "crop", "crop_tensor", "filter_by_instag", "gather", "gather_nd",
    "gather_tree", "hash", "index_sample", "index_select", "multiplex", "nonzero", "scatter",
    "scatter_nd", "scatter_nd_add", "shard_index", "slice", "strided_slice", "topk", "unique",
    "unique_with_counts", "where",
]  # fmt: skip


def _slice(type: str, x: Variable, axes: Sequence[int], **bounds: Any) -> Variable:
    layer, known = Layer(type), [1] * len(axes)
    arguments: dict[str, Any] = {}
    for name, values in bounds.items():
        slot = f"{name.title()}Tensor"
        arguments |= layer.integers(values, name, slot, f"{slot}List")
        each = [values] * len(axes) if isinstance(values, Variable) else values
        if len(each) != len(axes):
            raise BuildError(f"{type} has {len(axes)} axes, but {len(each)} {name}")
        known = [-1 if isinstance(v, Variable) else k for v, k in zip(each, known, strict=True)]
    return layer.op(type, Input=x, axes=axes, infer_flags=known, **arguments)


def slice(input: Variable, axes: Sequence[int], starts: Any, ends: Any) -> Variable:
    """input[start:end] along each of `axes`."""
    return _slice("slice", input, axes, starts=starts, ends=ends)


def strided_slice(
    input: Variable, axes: Sequence[int], starts: Any, ends: Any, strides: Any
) -> Variable:
    """input[start:end:stride] along each of `axes`."""
    return _slice("strided_slice", input, axes, starts=starts, ends=ends, strides=strides)


def crop(x: Variable, shape: Any = None, offsets: Any = None, name: str | None = None) -> Variable:
    """The block at `offsets` that has the given shape, or that of the given variable."""
    offsets = [0] * len(x.shape) if offsets is None else offsets
    arguments = {"Y" if isinstance(shape, Variable) else "shape": shape}
    arguments["Offsets" if isinstance(offsets, Variable) else "offsets"] = offsets
    return apply("crop", name, X=x, **arguments)


def crop_tensor(
    x: Variable, shape: Any = None, offsets: Any = None, name: str | None = None
) -> Variable:
    """The block at `offsets` that has the given sizes, where -1 is all that is left."""
    layer, offsets = Layer("crop_tensor", name), [0] * len(x.shape) if offsets is None else offsets
    arguments = {"Out": layer.temporary(x.dtype), "offsets": [-1] * len(x.shape)}
    arguments |= layer.integers(offsets, "offsets", "Offsets", "OffsetsTensor")
    arguments |= layer.integers(shape, "shape", "Shape", "ShapeTensor", unknown=0)
    return layer.op("crop_tensor", X=x, **arguments)


def gather(input: Variable, index: Variable, overwrite: bool = True) -> Variable:
    """input[index]."""
    return apply("gather", X=input, Index=index, overwrite=overwrite)


def gather_nd(input: Variable, index: Variable, name: str | None = None) -> Variable:
    """The slices whose coordinates lie along the last axis of `index`."""
    return apply("gather_nd", name, X=input, Index=index)


def index_select(input: Variable, index: Variable, dim: int = 0) -> Variable:
    """The slices at `index` along an axis."""
    return apply("index_select", X=input, Index=index, dim=dim)


def index_sample(x: Variable, index: Variable) -> Variable:
    """x[i, index[i, j]]."""
    return apply("index_sample", X=x, Index=index)


def multiplex(inputs: Sequence[Variable], index: Variable) -> Variable:
    """Each row i from inputs[index[i]]."""
    return apply("multiplex", X=inputs, Ids=index)


def gather_tree(ids: Variable, parents: Variable) -> Variable:
    """The whole sequences of a beam search, traced back from its last step."""
    return apply("gather_tree", Ids=ids, Parents=parents)


def scatter(
    input: Variable,
    index: Variable,
    updates: Variable,
    name: str | None = None,
    overwrite: bool = True,
) -> Variable:
    """`input` with the rows at `index` replaced by their updates, or else by the sum of those."""
    return apply("scatter", name, X=input, Ids=index, Updates=updates, overwrite=overwrite)


def scatter_nd_add(
    ref: Variable, index: Variable, updates: Variable, name: str | None = None
) -> Variable:
    """`ref` with `updates` added at the coordinates that lie along the last axis of `index`."""
    return apply("scatter_nd_add", name, X=ref, Index=index, Updates=updates)


def scatter_nd(index: Variable, updates: Variable, shape: Any, name: str | None = None) -> Variable:
    """`scatter_nd_add` into zeros."""
    return scatter_nd_add(zeros(shape, updates.dtype), index, updates, name)


def topk(input: Variable, k: int | Variable, name: str | None = None) -> tuple[Variable, ...]:
    """The `k` greatest elements along the last axis, and where they are."""
    count = {"K" if isinstance(k, Variable) else "k": k}
    results = Layer("top_k", name).ops("top_k", "Out Indices:int64", X=input, **count)
    return tuple(map(frozen, results))


def where(condition: Variable) -> Variable:
    """The coordinates of the true elements, a row for each."""
    return apply("where_index", None, "Out:int64", Condition=condition)


def nonzero(input: Variable, as_tuple: bool = False) -> Variable | tuple[Variable, ...]:
    """The coordinates of the elements that are not 0; `as_tuple`, a column for each axis."""
    found, rank = where(input), len(input.shape)
    if not as_tuple:
        return found
    return tuple(slice(found, [1], [i], [i + 1]) for i in range(rank)) if rank > 1 else (found,)


def unique(x: Variable, dtype: Any = "int32") -> tuple[Variable, ...]:
    """The distinct elements in order of appearance, and which of them each element is."""
    return Layer("unique").ops("unique", "Out Index", X=x, dtype=convert_np_dtype_to_dtype_(dtype))


def unique_with_counts(x: Variable, dtype: Any = "int32") -> tuple[Variable, ...]:
    """As `unique`, and how often each occurs."""
    type = "unique_with_counts"
    return Layer(type).ops(type, "Out Index Count", X=x, dtype=convert_np_dtype_to_dtype_(dtype))


def shard_index(
    input: Variable, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Variable:
    """Each index's place within one shard of the range, or `ignore_value` if it is in another."""
    if not 0 <= shard_id < nshards:
        raise BuildError(f"shard_id must be in [0, {nshards}), but is {shard_id}")
    return Layer("shard_index").ops_from("Out", locals(), X=input)[0]


def hash(input: Variable, hash_size: int, num_hash: int = 1, name: str | None = None) -> Variable:
    """`num_hash` hashes of each row of ids, modulo `hash_size`."""
    return apply("hash", name, "Out!", X=input, num_hash=num_hash, mod_by=hash_size)


def filter_by_instag(
    ins: Variable, ins_tag: Variable, filter_tag: Variable, is_lod: bool, out_val_if_empty: int = 0
) -> list[Variable]:
    """The instances that have one of the wanted tags, and a weight that is 0 if there is none."""
    return list(Layer("filter_by_instag").ops_from("Out LossWeight IndexMap:int64", locals())[:2])


def continuous_value_model(input: Variable, cvm: Variable, use_cvm: bool = True) -> Variable:
    """Turn each row's first two columns, shows and clicks, into log features, or drop them."""
    layer = Layer("cvm")
    out = layer.create_variable(dtype=input.dtype)
    return layer.op("cvm", "Y", X=input, CVM=cvm, Y=out, use_cvm=use_cvm)
