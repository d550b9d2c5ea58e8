"""Tensor arrays, and the rank tables that deal sequences out to them step by step.

In dygraph mode a tensor array is a Python list.
"""

from typing import Any

from fluidjax.fluid import mode
from fluidjax.fluid.framework import Variable, VarType, default_main_program
from fluidjax.fluid.framework.errors import BuildIndexError
from fluidjax.fluid.layers.builder import Layer, apply
from fluidjax.fluid.layers.control_flow.blocks import declare

__all__ = [
    "array_length", "array_read", "array_write", "create_array", "reorder_lod_tensor_by_rank",
]  # fmt: skip

ARRAY, TABLE = VarType.LOD_TENSOR_ARRAY, VarType.LOD_RANK_TABLE


def _of_kind(kind: VarType, x: Any) -> Variable:
    if not isinstance(x, Variable) or x.type != kind:
        maker = "create_array or array_write" if kind == ARRAY else "lod_rank_table"
        raise TypeError(f"expected what {maker} returns, not {x!r}")
    return x


def _new_array(layer: Layer, dtype: Any) -> Variable:
    return layer.create_variable(ARRAY, f"{layer.name}.out", dtype=dtype)


def _place(array: Any, i: Any, spare: int = 0) -> int:
    if not 0 <= (index := int(i)) < len(array) + spare:
        raise BuildIndexError(f"index {index} is outside a tensor array of {len(array)} items")
    return index


def create_array(dtype: Any) -> Any:
    """An empty tensor array."""
    return [] if mode.tracer else _new_array(Layer("array"), dtype)


def array_write(x: Variable, i: Variable, array: Any = None) -> Any:
    """`array`, or a new one, with `x` as item `i`."""
    if mode.tracer:
        array = [] if array is None else array
        index = _place(array, i, spare=1)
        array[index : index + 1] = [x]
        return array
    layer = Layer("array_write")
    array = _new_array(layer, x.dtype) if array is None else _of_kind(ARRAY, array)
    return layer.op("write_to_array", X=x, I=i, Out=array)


def array_read(array: Any, i: Variable) -> Variable:
    """Item `i` of a tensor array."""
    if mode.tracer:
        item: Variable = array[_place(array, i)]
        return item
    return Layer("array_read").op("read_from_array", X=_of_kind(ARRAY, array), I=i)


def array_length(array: Any) -> Any:
    """How many items a tensor array has."""
    if mode.tracer:
        return len(array)
    return Layer("array_length").op("lod_array_length", "Out:int64!", X=_of_kind(ARRAY, array))


def lod_rank_table(x: Variable, level: int = 0) -> Variable:
    """The sequences of one LoD level, longest first."""
    layer = Layer("lod_rank_table")
    table = declare(default_main_program().current_block(), "lod_rank_table", type=TABLE)
    return layer.op("lod_rank_table", X=x, Out=table, level=level)


def max_sequence_len(rank_table: Variable) -> Variable:
    """The length of the longest sequence."""
    layer = Layer("max_seqence_len")  # Fluid's spelling, which saved programs have.
    out = layer.temporary("int64")
    layer.append_op("max_sequence_len", {"RankTable": _of_kind(TABLE, rank_table)}, {"Out": out})
    return out


def lod_tensor_to_array(x: Variable, table: Variable) -> Variable:
    """An array whose item t has the t-th entry of each sequence, in the table's order."""
    layer = Layer(type := "lod_tensor_to_array")
    array = declare(default_main_program().current_block(), type, x.dtype, type=ARRAY)
    return layer.op(type, X=x, RankTable=_of_kind(TABLE, table), Out=array)


def array_to_lod_tensor(x: Variable, table: Variable) -> Variable:
    """The inverse of `lod_tensor_to_array`."""
    return apply("array_to_lod_tensor", X=_of_kind(ARRAY, x), RankTable=_of_kind(TABLE, table))


def shrink_memory(x: Variable, i: Variable, table: Variable) -> Variable:
    """The entries of `x` whose sequences are longer than `i`."""
    table = _of_kind(TABLE, table)
    return Layer("shrink_memory").op("shrink_rnn_memory", X=x, I=i, RankTable=table)


def reorder_lod_tensor_by_rank(x: Variable, rank_table: Variable) -> Variable:
    """The sequences of `x`, or its rows if it has none, in the table's order."""
    return apply("reorder_lod_tensor_by_rank", X=x, RankTable=_of_kind(TABLE, rank_table))
