"""The special functions that NumPy lacks."""

import functools
import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from fluidjax.numpy_tier.rules.table import Array, rule

# Many passes over one piece cost little while it stays in the second-level cache.
PIECE = 1 << 15

# erfc(x) = t exp(P(t) - x^2) with t = 1 / (1 + x / 2), to a relative 1.2e-7 (Numerical Recipes).
_ERFC = (
    *(0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807),
    *(-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223),
)
# Giles (2010), "Approximating the erfinv function": for the middle, and for the tails.
_MIDDLE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_TAILS = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)
# The Taylor series of erf(x) / x in x^2, for where 1 - erfc(x) would cancel.
_ERF = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(6)][
    ::-1
]


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    y = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        y += coefficient
        y *= x
    y += coefficients[-1]
    return y


def _special(name: str, exact: Callable[[float], float]) -> Callable[[Callable[..., Array]], None]:
    """Register a float32 approximation. float64 takes Python's function, one value at a time."""

    def register(approximate: Callable[[Array], Array]) -> None:
        @rule(name)
        @functools.wraps(approximate)
        def function(x: Array) -> Array:
            if x.dtype == np.float64:
                return np.vectorize(exact, [np.float64])(x)
            flat, y = np.ravel(x), np.empty(x.size, x.dtype)
            for start in range(0, x.size, PIECE):
                piece = slice(start, start + PIECE)
                y[piece] = approximate(flat[piece].astype(np.float32, copy=False))
            return y.reshape(x.shape)

    return register


def _tail(x: Array) -> Array:
    """erfc(|x|)."""
    t = 2 / (2 + abs(x))
    y = _polynomial(_ERFC, t)
    y -= x * x
    return np.multiply(np.exp(y, out=y), t, out=y)


@_special("erfc", math.erfc)
def _erfc(x: Array) -> Array:
    tail = _tail(x)
    return tail + (x < 0) * (2 - 2 * tail)


@_special("erf", math.erf)
def _erf(x: Array) -> Array:
    return np.where(abs(x) < 0.5, x * _polynomial(_ERF, x * x), np.copysign(1 - _tail(x), x))


def _exact_inverse(x: float) -> float:
    if not abs(x) < 1:
        return x * math.inf if abs(x) == 1 else math.nan
    return math.copysign(statistics.NormalDist().inv_cdf((1 - abs(x)) / 2) / math.sqrt(2), x)


@_special("erf_inv", _exact_inverse)
def _erf_inv(x: Array) -> Array:
    w = -np.log((1 - x) * (1 + x))
    y, far = _polynomial(_MIDDLE, w - 2.5), np.flatnonzero(w >= 5)
    y[far] = np.where(np.isinf(w[far]), np.inf, _polynomial(_TAILS, np.sqrt(w[far]) - 3))
    return y * x
