"""The ops whose meaning Paddle 3 changed, in terms of the ops as they were before.

So a model that is saved again as a .pdmodel still means the same, to Paddle 2 as well.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from fluidjax.formats.pir.builder import Builder, Operand, Setting, Value, tensors
from fluidjax.formats.pir.compounds import (
    TO_THE_END,
    cast,
    full_int_array,
    masked_fill,
    rule,
    scalar,
    shape64,
)
from fluidjax.formats.pir.syntax import RELEASES, TensorType
from fluidjax.values.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, INT32, INT64

_PADDLE_3_1 = RELEASES[2]
_FLOATS = (4, BFLOAT16, FLOAT32, FLOAT64)  # 4 is float16
_FLAGS = TensorType(BOOL)

# Takes an op's operands and attributes, and gives the operands with which it keeps its meaning.
Adjustment: TypeAlias = Callable[[Builder, list[Operand], Mapping[str, Any]], list[Operand]]


def _known(operand: Operand) -> list[Any] | None:
    return operand.constant if isinstance(operand, Value) and not operand.changes else None


def _is_negative(b: Builder, x: Value) -> Value:
    return b.op("less_than", like=_FLAGS, X=x, Y=scalar(b, 0, x))


def _from_the_end(b: Builder, operands: list[Operand], axis: int, count: int = 1) -> list[Operand]:
    """Add to each negative index the size of its axis, which is one of `count` from `axis` on."""
    x, index = tensors(operands[:2])
    if min(_known(index) or [-1]) >= 0:
        return operands
    sizes = b.op(
        "slice",
        Input=shape64(b, x),
        axes=[0],
        starts=[axis],
        ends=[axis + count or TO_THE_END],
        decrease_axis=[0] if count == 1 else None,
    )
    wrapped = b.op("elementwise_add", X=index, Y=cast(b, sizes, dtype=index.dtype))
    return [x, masked_fill(b, index, _is_negative(b, index), wrapped), *operands[2:]]


def _along_axis(b: Builder, operands: list[Operand], given: Mapping[str, Any]) -> list[Operand]:
    return _from_the_end(b, operands, given.get("axis", 0))


def _gather(b: Builder, operands: list[Operand], _: Mapping[str, Any]) -> list[Operand]:
    """Along an axis that is only known at run time, a negative index stays an error."""
    axis = _known(operands[2])
    return _from_the_end(b, operands, axis[0]) if axis else operands


def _coordinates(b: Builder, operands: list[Operand], _: Mapping[str, Any]) -> list[Operand]:
    depth = tensors(operands)[1].type.shape[-1:]
    return _from_the_end(b, operands, 0, depth[0]) if depth and depth[0] > 0 else operands


def _backward_ends(b: Builder, operands: list[Operand], _: Mapping[str, Any]) -> list[Operand]:
    """Going backwards, an end of -1 is now the last element, as in Python, and not the front."""
    *others, ends, steps = operands
    known_ends, known_steps = _known(ends), _known(steps)
    if min(known_steps or [-1]) > 0 or -1 not in (known_ends or [-1]):
        return operands
    if known_ends and known_steps:
        pairs = zip(known_ends, known_steps, strict=True)
        moved = [TO_THE_END if end == -1 and step < 0 else end for end, step in pairs]
        return [*others, full_int_array(b, value=moved, dtype=INT64), steps]
    stop, stride = tensors([ends, steps])
    is_last = b.op("equal", like=_FLAGS, X=stop, Y=scalar(b, -1, stop))
    is_moved = b.op("logical_and", X=is_last, Y=_is_negative(b, stride))
    return [*others, masked_fill(b, stop, is_moved, scalar(b, TO_THE_END, stop)), steps]


ADJUSTMENTS: dict[str, Adjustment] = {
    "gather": _gather,
    **dict.fromkeys(["index_select", "index_add", "scatter"], _along_axis),
    **dict.fromkeys(["gather_nd", "scatter_nd_add"], _coordinates),
    **dict.fromkeys(["strided_slice", "set_value", "set_value_with_tensor"], _backward_ends),
}


def _is_float_of_3_1(b: Builder, x: Value) -> bool:
    return b.release >= _PADDLE_3_1 and x.dtype in _FLOATS


@rule("equal")
def equal(b: Builder, x: Value, y: Value) -> Value:
    """Floats within 1e-8 of each other used to be equal."""
    if not _is_float_of_3_1(b, x):
        return b.op("equal", like=_FLAGS, X=x, Y=y)
    below, above = (b.op(type, like=_FLAGS, X=x, Y=y) for type in ("less_equal", "greater_equal"))
    return b.op("logical_and", X=below, Y=above)


@rule("not_equal")
def not_equal(b: Builder, x: Value, y: Value) -> Value:
    return b.op("logical_not", X=equal(b, x, y))


@rule("equal_all")
def equal_all(b: Builder, x: Value, y: Value) -> Value:
    close = b.op("equal_all", like=_FLAGS, X=x, Y=y)
    if not _is_float_of_3_1(b, x):
        return close
    # If the shapes differ the answer is known, but what remains must still be able to run.
    x, y = (b.op("reshape2", X=each, shape=[-1]) for each in (x, y))
    count = b.op("elementwise_min", X=shape64(b, x), Y=shape64(b, y))
    end = Setting(count, "EndsTensor")
    x, y = (b.op("slice", Input=each, axes=[0], starts=[0], ends=end) for each in (x, y))
    return b.op("logical_and", X=close, Y=b.op("reduce_all", X=equal(b, x, y), reduce_all=True))


def _extreme(b: Builder, type: str, x: Value, y: Value) -> Value:
    """A NaN used to win only as the second operand."""
    result = b.op(type, X=x, Y=y)
    if not _is_float_of_3_1(b, x):
        return result
    return masked_fill(b, result, b.op("isnan_v2", like=_FLAGS, X=x), x)


@rule("maximum")
def maximum(b: Builder, x: Value, y: Value) -> Value:
    return _extreme(b, "elementwise_max", x, y)


@rule("minimum")
def minimum(b: Builder, x: Value, y: Value) -> Value:
    return _extreme(b, "elementwise_min", x, y)


@rule("round rint")
def round_(b: Builder, x: Value, *, decimals: int = 0) -> Value:
    """Halves go to the even neighbour. They used to go away from zero."""
    if decimals:
        power = scalar(b, 10.0 ** abs(decimals), x)
        there, back = ("elementwise_mul", "elementwise_div")[:: 1 if decimals > 0 else -1]
        return b.op(back, X=round_(b, b.op(there, X=x, Y=power)), Y=power)
    away = b.op("round", X=x)
    if not _is_float_of_3_1(b, x):
        return away
    gap = b.op("abs", X=b.op("elementwise_sub", X=away, Y=x))
    is_half = b.op("greater_equal", like=_FLAGS, X=gap, Y=scalar(b, 0.5, x))
    even = b.op("scale", X=b.op("round", X=b.op("scale", X=x, scale=0.5)), scale=2.0)
    return masked_fill(b, away, is_half, even)


@rule("matrix_rank matrix_rank_tol")
def matrix_rank(
    b: Builder,
    x: Value,
    tolerances: Value | None = None,
    *,
    use_default_tol: bool,
    hermitian: bool,
    tol: float = 0.0,
) -> Value:
    """It used to be an int32."""
    given: dict[str, Any] = {"tol": tol, "use_default_tol": use_default_tol, "hermitian": hermitian}
    rank = b.op("matrix_rank", like=TensorType(INT32), X=x, TolTensor=tolerances, **given)
    return cast(b, rank, dtype=INT64) if b.release >= _PADDLE_3_1 else rank


@rule("arange")
def arange(b: Builder, start: Value, end: Value, step: Value, *, dtype: int) -> Value:
    """Steps that lead away from the end give nothing. They used to be an error."""
    first, last, stride = map(_known, (start, end, step))
    start, end, step = (
        x if x.type.dtype == dtype else cast(b, x, dtype=dtype) for x in (start, end, step)
    )
    if not stride:
        span = b.op("elementwise_mul", X=b.op("elementwise_sub", X=end, Y=start), Y=step)
        end = masked_fill(b, end, _is_negative(b, span), start)
    elif not (first and last and (last[0] - first[0]) * stride[0] >= 0):
        end = b.op("elementwise_max" if stride[0] > 0 else "elementwise_min", X=end, Y=start)
    return b.op("range", Start=start, End=end, Step=step)
