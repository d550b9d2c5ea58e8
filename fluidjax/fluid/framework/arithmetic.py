"""The ops that Python's operators append when they meet a Variable."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fluidjax import ir
from fluidjax.fluid import mode, unique_name
from fluidjax.fluid.framework.enums import VarType, convert_np_dtype_to_dtype_, dtype_is_floating
from fluidjax.fluid.framework.errors import BuildTypeError


class Operand(ir.Variable):
    """What operators and subscripts need of a `Variable`."""

    block: Any  # a `Block` of this package, which imports this module
    stop_gradient: bool

    @property
    def dtype(self) -> VarType:
        return VarType(self._tensor.data_type)


V = TypeVar("V", bound=Operand)


def _append(
    near: V, type: str, inputs: dict[str, Any], out_dtype: Any = None, /, **attrs: Any
) -> V:
    out: V
    if tracer := mode.tracer:
        tracer.trace_op(type, inputs, {"Out": (out := tracer.temporary(out_dtype))}, attrs)
        return out
    block = near.block.program.current_block()
    out = block.create_var(name=unique_name.generate("tmp"), dtype=out_dtype or near.dtype)
    block.append_op(type, inputs, {"Out": out}, attrs)
    return out


def cast(x: V, dtype: Any) -> V:
    dtype = convert_np_dtype_to_dtype_(dtype)
    return _append(x, "cast", {"X": x}, dtype, in_dtype=x.dtype, out_dtype=dtype)


def affine(x: V, scale: float, bias: float) -> V:
    return _append(x, "scale", {"X": x}, scale=scale, bias=bias)


def _constant(like: V, value: float, shape: tuple[int, ...]) -> V:
    attrs: dict[str, Any] = {"value": value, "dtype": like.dtype}
    if -1 in shape:
        batch = shape.index(-1)
        dims = [size if axis == batch else abs(size) for axis, size in enumerate(shape)]
        attrs |= {"shape": dims, "input_dim_idx": batch, "output_dim_idx": batch}
        out = _append(like, "fill_constant_batch_size_like", {"Input": like}, **attrs)
    else:
        out = _append(like, "fill_constant", {}, shape=shape or [1], **attrs)
    out.stop_gradient = True
    return out


def _check_beside_integers(x: Operand, number: float, must_be_whole: bool) -> None:
    """Fluid keeps the number as a float32 and then truncates it, and models were trained so."""
    if must_be_whole and not number.is_integer():
        raise BuildTypeError(f"{x.name!r} holds integers; cast it to use it with {number}")
    if (used := float(np.trunc(np.float32(number)))) != number:
        warnings.warn(
            f"as in Fluid, {number:.16g} counts as {used:.0f} beside the integers of {x.name!r}. "
            "Cast them for a fraction, or make a large number with layers.fill_constant",
            stacklevel=3,
        )


def method(
    type: str,
    *,
    reflected: bool = False,
    as_affine: Callable[[float], tuple[float, float]] | None = None,
) -> Callable[[V, Any], V]:
    """A binary operator. `as_affine` turns a number into the scale and bias that stand for it."""

    def apply(x: V, other: Any) -> Any:
        if isinstance(other, np.ndarray) and other.size == 1:
            other = other.flat[0]
        if isinstance(other, numbers.Real):
            is_fractional = isinstance(other, float) or type == "elementwise_div"
            if mode.is_paddle_2 and is_fractional and not dtype_is_floating(x.dtype):
                x = cast(x, "float32")
            floating = dtype_is_floating(x.dtype)
            scalable = isinstance(other, int | float) and (floating or type != "elementwise_div")
            if not floating:
                _check_beside_integers(x, float(other), must_be_whole=bool(as_affine and scalable))
            if as_affine and scalable:
                return affine(x, *as_affine(float(other)))
            other = _constant(x, float(other), x.shape if reflected else (1,))
        elif not isinstance(other, ir.Variable):
            return NotImplemented
        y = other if other.dtype == x.dtype else cast(other, x.dtype)
        left, right = (y, x) if reflected else (x, y)
        # In Fluid, an operand with a batch dimension lines up from the front.
        axis = 0 if right.shape[:1] == (-1,) and not mode.is_paddle_2 else -1
        dtype = x.dtype if type.startswith("elementwise") else "bool"
        return _append(x, type, {"X": left, "Y": right}, dtype, axis=axis)

    return apply
