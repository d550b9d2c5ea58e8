"""Arithmetic, comparisons, selection and casts."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from fluidjax.numpy_tier.rules.table import Aliasing, Array, physical, rule

elementwise = functools.partial(rule, aliasing=Aliasing.ELEMENTWISE)

_UFUNCS = {
    "add add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "atan2": np.arctan2,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "is_finite": np.isfinite,
    "shift_left": np.left_shift,
    **{
        name: getattr(np, name)
        for name in """abs sign floor ceil exp exp2 expm1 log log1p log2 sqrt cbrt square nextafter
        conj sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh""".split()
    },
}
for _names, _ufunc in _UFUNCS.items():
    elementwise(_names)(_ufunc)


@elementwise("div")
def divide(x: Array, y: Array, *, out: Array = None) -> Array:
    if x.dtype.kind not in "iu":
        return np.divide(x, y, out=out)
    # Integers round towards zero, and dividing by zero sets every bit.
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


@elementwise("rem")
def remainder(x: Array, y: Array, *, out: Array = None) -> Array:
    return np.where(y == 0, x, np.fmod(x, y)) if x.dtype.kind in "iu" else np.fmod(x, y, out=out)


@elementwise("pow")
def power(x: Array, y: Array, *, out: Array = None) -> Array:
    return np.power(x, y.astype(x.dtype), out=out)


@elementwise("integer_pow")
def integer_power(x: Array, *, y: int, out: Array = None) -> Array:
    if y == 2:
        return np.square(x, out=out)
    result = np.ones_like(x)
    for bit in bin(abs(y))[2:]:
        result = result * result * x if bit == "1" else result * result
    return result if y >= 0 else np.reciprocal(result)


@elementwise("one_minus_square")
def one_minus_square(x: Array, *, out: Array = None) -> Array:
    one = x.dtype.type(1)
    return np.multiply(one + x, one - x, out=out)


@elementwise("fmuladd")
def multiply_add(x: Array, y: Array, z: Array, *, out: Array = None) -> Array:
    return np.add(x * y, z, out=out)


@rule("polynomial")
def polynomial(x: Array, *coefficients: Array) -> Array:
    start = np.zeros_like(x) + coefficients[-1]
    return functools.reduce(lambda y, coefficient: y * x + coefficient, coefficients[-2::-1], start)


@elementwise("rsqrt")
def rsqrt(x: Array, *, out: Array = None) -> Array:
    return np.reciprocal(np.sqrt(x, out=out), out=out)


@elementwise("logistic")
def logistic(x: Array, *, out: Array = None) -> Array:
    y = np.asarray(np.negative(x, out=out))
    return np.reciprocal(np.add(np.exp(y, out=y), y.dtype.type(1), out=y), out=y)


@elementwise("round")
def round_(x: Array, *, rounding_method: int, out: Array = None) -> Array:
    if rounding_method:
        return np.rint(x, out=out)
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


@elementwise("clamp")
def clamp(low: Array, x: Array, high: Array, *, out: Array = None) -> Array:
    return np.minimum(np.maximum(x, low), high, out=out)


def _bits(x: Array, kind: str) -> Array:
    return x.view(f"{kind}{x.dtype.itemsize}")


@elementwise("shift_right_logical")
def shift_right_logical(x: Array, y: Array, *, out: Array = None) -> Array:
    into = None if out is None else _bits(out, "u")
    return np.right_shift(_bits(x, "u"), _bits(y, "u"), out=into).view(x.dtype)


@elementwise("shift_right_arithmetic")
def shift_right_arithmetic(x: Array, y: Array, *, out: Array = None) -> Array:
    return np.right_shift(_bits(x, "i"), _bits(y, "i")).view(x.dtype)


# From this size, `np.where` loses more to mispredicted branches than bit tricks cost to set up.
_BRANCHLESS = 2048


@elementwise("select_n")
def select_n(which: Array, *cases: Array, out: Array = None) -> Array:
    if which.dtype != bool or len(cases) != 2:
        return np.choose(which.astype(np.intp), cases, mode="clip")
    no, yes = cases
    if which.size < yes.size and which.all() and np.broadcast(which, no, yes).shape == yes.shape:
        return yes if out is yes else yes.copy()  # a mask of rows, with no padding to hide
    if which.size < _BRANCHLESS or no.dtype.kind in "bc":
        return np.where(which, yes, no)
    into, no, yes = None if out is None else _bits(out, "i"), _bits(no, "i"), _bits(yes, "i")
    if not yes.ndim and not yes:
        chosen = np.multiply(no, ~which, out=into)
    elif not no.ndim and not no:
        chosen = np.multiply(yes, which, out=into)
    else:
        chosen = np.bitwise_xor(no, (no ^ yes) * which, out=into)
    return chosen.view(cases[0].dtype)


@rule("convert_element_type")
def convert_element_type(x: Array, *, new_dtype: Any) -> Array:
    dtype = physical(new_dtype)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    if dtype.kind not in "iu" or x.dtype.kind in "biu":
        return x.astype(dtype)
    # XLA saturates, and makes 0 of NaN.
    limits, x = np.iinfo(dtype), x.astype(np.float64)
    inside = np.where(x > limits.min, x, np.where(np.isnan(x), 0, limits.min)).astype(dtype)
    return np.where(x >= limits.max, dtype.type(limits.max), inside)


@rule("bitcast_convert_type", Aliasing.VIEW)
def bitcast_convert_type(x: Array, *, new_dtype: Any) -> Array:
    if new_dtype.itemsize == x.dtype.itemsize:
        return x.view(new_dtype)
    if new_dtype.itemsize < x.dtype.itemsize:
        return np.array(x, order="C")[..., None].view(new_dtype)
    return np.array(x, order="C").view(new_dtype)[..., 0]


@rule("real", Aliasing.VIEW)
def real(x: Array) -> Array:
    return x.real


@rule("imag", Aliasing.VIEW)
def imag(x: Array) -> Array:
    return x.imag


@rule("complex")
def complex_(x: Array, y: Array, *, out_dtype: Any) -> Array:
    z = np.empty(np.broadcast_shapes(x.shape, y.shape), out_dtype)
    z.real, z.imag = x, y
    return z


def _in_total_order(x: Array) -> Array:
    """Integers that sort as XLA sorts floats: NaN has a place, and -0 comes before 0."""
    if not jnp.issubdtype(x.dtype, np.floating):
        return x
    bits = _bits(x, "i")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


@elementwise("lt_to")
def total_less(x: Array, y: Array, *, out: Array = None) -> Array:
    return _in_total_order(x) < _in_total_order(y)


@elementwise("le_to")
def total_less_equal(x: Array, y: Array, *, out: Array = None) -> Array:
    return _in_total_order(x) <= _in_total_order(y)


@elementwise("eq_to")
def total_equal(x: Array, y: Array, *, out: Array = None) -> Array:
    return _in_total_order(x) == _in_total_order(y)
