"""What a kernel does to its sums before it is done with them: a bias, a residual, an activation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fluidjax.native import llvm
from fluidjax.native.functions import Float, Floats, Int, native
from fluidjax.native.llvm import Value, loop, maximum, minimum, select, when
from fluidjax.native.machine import lanes

# Abramowitz and Stegun's 7.1.26: erfc(x) = t P(t) exp(-x^2) with t = 1 / (1 + p x), to 1.5e-7.
_ERFC_P = 0.3275911
_ERFC = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
# ln 2 in two parts, of which the first has few enough bits for exact products.
_LN2 = 355 / 512, math.log(2) - 355 / 512


def _polynomial(coefficients: Sequence[float], x: Value) -> Any:
    y = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        y = y * x + coefficient
    return y


def exp(x: Value) -> Any:
    """2^n e^r, with r small enough for a Taylor series. It is 0 from -88, and infinite from 89."""
    x = minimum(maximum(x, -88.0), 89.0)
    n = llvm.intrinsic("rint", x * math.log2(math.e))
    power = (n + (2.0**23 + 127)).cast("bitcast", llvm.vector_of("i32")) << 23
    series = _polynomial(
        [1 / math.factorial(k) for k in range(7, -1, -1)], x - n * _LN2[0] - n * _LN2[1]
    )
    return series * power.cast("bitcast", x.kind)


def sigmoid(x: Value) -> Any:
    return 1.0 / (exp(0.0 - x) + 1.0)


def tanh(x: Value) -> Any:
    series = x * _polynomial(
        [-17 / 315, 2 / 15, -1 / 3, 1.0], x * x
    )  # where the other would cancel
    return select(llvm.intrinsic("fabs", x) < 0.2, series, sigmoid(x * 2.0) * 2.0 - 1.0)


def _gelu(x: Value) -> Any:
    t = 1.0 / (llvm.intrinsic("fabs", x) * (_ERFC_P * 0.5**0.5) + 1.0)
    tail = _polynomial([c / 2 for c in _ERFC], t) * t * exp(x * x * -0.5)
    return x * select(x > 0.0, 1.0 - tail, tail)


# Each takes a vector, and up to three numbers.
ACTIVATIONS: dict[str, Callable[[Value, Any, Any, Any], Any]] = {
    "leaky_relu": lambda x, slope, *_: select(x > 0.0, x, x * slope),
    "hard_sigmoid": lambda x, slope, offset, _: minimum(maximum(x * slope + offset, 0.0), 1.0),
    "hard_swish": lambda x, offset, top, gain: x * minimum(maximum(x + offset, 0.0), top) * gain,
    "sigmoid": lambda x, *_: sigmoid(x),
    "swish": lambda x, beta, *_: x * sigmoid(x * beta),
    "gelu": lambda x, *_: _gelu(x),
    "gelu_by_tanh": lambda x, *_: x * sigmoid(x * (x * x * 0.044715 + 1.0) * (8 / math.pi) ** 0.5),
}


class Epilogue(NamedTuple):
    """`activation(clip(sum + bias + residual, low, high))`.

    Attributes:
        activation: Its place in `ACTIVATIONS`, counted from 1.
    """

    has_bias: int = 0
    has_residual: int = 0
    low: float = -math.inf
    high: float = math.inf
    activation: int = 0
    numbers: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def activated(self, name: str, *numbers: float) -> Epilogue:
        padded: Any = (*numbers, 0.0, 0.0, 0.0)[:3]
        return self._replace(activation=list(ACTIVATIONS).index(name) + 1, numbers=padded)

    def name(self) -> str:
        return list(ACTIVATIONS)[self.activation - 1] if self.activation else ""


def clipped(x: Value, low: Any, high: Any) -> Any:
    return minimum(maximum(x, low), high)


def activate(name: str, epilogue: Any, out: Floats, rows: Any, columns: Any, stride: Any) -> None:
    """Go once more over what was just written, while it is in the cache.

    Only the clip is done in registers, or each tile would be compiled for each activation.
    """
    if name:
        _activate.of(name=name)(out, rows, columns, stride, *epilogue.numbers)


@native
def _activate(
    out: Floats, rows: Int, columns: Int, stride: Int, a: Float, b: Float, c: Float, *, name: str
) -> None:
    is_one_run = columns == stride
    rows, columns = select(is_one_run, 1, rows), select(is_one_run, rows * columns, columns)
    numbers, whole = [llvm.splat(x) for x in (a, b, c)], columns - columns % lanes()
    for row in loop(0, rows):
        start = out + row * stride
        with when(whole > 0):
            for column in loop(0, whole, lanes()):
                (start + column).store(ACTIVATIONS[name]((start + column).load(), *numbers))
        with when(whole < columns):
            mask = llvm.first_lanes(columns - whole)
            (start + whole).store(ACTIVATIONS[name]((start + whole).load(mask), *numbers), mask)
