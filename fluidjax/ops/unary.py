"""Mathematical functions of one element, and changes of scale or dtype."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special

from fluidjax.ops.activations import clamp
from fluidjax.ops.checks import check
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE
from fluidjax.ops.surrogates import with_slope
from fluidjax.ops.traits import POINTWISE
from fluidjax.ops.versions import FLUID, PADDLE_3_1
from fluidjax.values import SparseRows
from fluidjax.values.arrays import is_inexact, namespace
from fluidjax.values.dtypes import dtype_of


def _real_function(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Paddle evaluates a function of integers in float32, whatever their width."""

    def apply(x: Array) -> Array:
        return function(x if is_inexact(x) else x.astype(np.float32))

    return apply


exp = op("exp", rows=ROW_WISE, layout=POINTWISE)(_real_function(jnp.exp))
expm1 = op("expm1", rows=ROW_WISE)(_real_function(jnp.expm1))
log = op("log", rows=ROW_WISE, layout=POINTWISE)(_real_function(jnp.log))
log1p = op("log1p", rows=ROW_WISE)(_real_function(jnp.log1p))
log2 = op("log2", rows=ROW_WISE)(_real_function(jnp.log2))
log10 = op("log10", rows=ROW_WISE)(_real_function(jnp.log10))
sqrt = op("sqrt", rows=ROW_WISE, layout=POINTWISE)(_real_function(jnp.sqrt))
rsqrt = op("rsqrt", rows=ROW_WISE)(_real_function(lax.rsqrt))
reciprocal = op("reciprocal", rows=ROW_WISE)(_real_function(jnp.reciprocal))
sin = op("sin", rows=ROW_WISE)(_real_function(jnp.sin))
cos = op("cos", rows=ROW_WISE)(_real_function(jnp.cos))
tan = op("tan", rows=ROW_WISE)(_real_function(jnp.tan))
asin = op("asin", rows=ROW_WISE)(_real_function(jnp.asin))
acos = op("acos", rows=ROW_WISE)(_real_function(jnp.acos))
atan = op("atan", rows=ROW_WISE)(_real_function(jnp.atan))
sinh = op("sinh", rows=ROW_WISE)(_real_function(jnp.sinh))
cosh = op("cosh", rows=ROW_WISE)(_real_function(jnp.cosh))
asinh = op("asinh", rows=ROW_WISE)(_real_function(jnp.asinh))
acosh = op("acosh", rows=ROW_WISE)(_real_function(jnp.acosh))
atanh = op("atanh", rows=ROW_WISE)(_real_function(jnp.atanh))
erf = op("erf", rows=ROW_WISE)(_real_function(lax.erf))
erfinv = op("erfinv", rows=ROW_WISE)(_real_function(lax.erf_inv))
lgamma = op("lgamma", rows=ROW_WISE)(_real_function(lax.lgamma))
digamma = op("digamma", rows=ROW_WISE)(_real_function(lax.digamma))
i0e = op("i0e", inputs="x", outputs="out", rows=ROW_WISE)(_real_function(special.i0e))
i1 = op("i1", inputs="x", outputs="out", rows=ROW_WISE)(_real_function(special.i1))
i1e = op("i1e", inputs="x", outputs="out", rows=ROW_WISE)(_real_function(special.i1e))


@op("i0", inputs="x", outputs="out", rows=ROW_WISE)
def i0(x: Array) -> Array:
    # JAX's slope at 0 is 1, where the function has its minimum.
    x = x if is_inexact(x) else x.astype(np.float32)
    return with_slope(special.i0(x), x, special.i1(x))


@op("polygamma", inputs="x", outputs="out", rows=ROW_WISE)
def polygamma(x: Array, *, n: int) -> Array:
    return lax.polygamma(jnp.asarray(n, x.dtype), x)


@op("logit", rows=ROW_WISE)
def logit(x: Array, *, eps: float = 1e-6) -> Array:
    p = jnp.where(x < eps, eps, jnp.where(x > 1 - eps, 1 - eps, x)) if eps else x
    return jnp.log(p / (1 - p))


@op("square", rows=ROW_WISE, layout=POINTWISE)
def square(x: Array) -> Array:
    return jnp.square(x)


@op("pow", rows=ROW_WISE, overrides={"factor": "FactorTensor"}, layout=POINTWISE)
def power(x: Array, *, factor: float | Array = 1.0) -> Array:
    if isinstance(factor, Array):
        return jnp.power(x, factor.astype(x.dtype))
    whole = float(factor).is_integer() or not is_inexact(x)
    return jnp.power(x, int(factor) if whole else factor)


@op("abs", rows=ROW_WISE, layout=POINTWISE)
def absolute(x: Array) -> Array:
    # jnp.abs has a slope of 1 at zero, and Fluid's has 0.
    return jnp.abs(jnp.where(x == 0, 0, x))


@op("sign", rows=ROW_WISE)
def sign(x: Array) -> Array:
    return jnp.sign(x)


@op("floor", rows=ROW_WISE, folds=True)
def floor(x: Array) -> Array:
    return namespace(x).floor(x)


@op("ceil", rows=ROW_WISE, folds=True)
def ceil(x: Array) -> Array:
    return namespace(x).ceil(x)


@op("trunc", rows=ROW_WISE)
def trunc(x: Array) -> Array:
    return jnp.trunc(x)


@op("round", rows=ROW_WISE)
def round_(x: Array, *, decimals: int = 0, paddle_version: int = FLUID) -> Array:
    """Halves go away from zero, but from 3.1 on to the even neighbour."""
    if not is_inexact(x):
        return x
    ties, power = lax.RoundingMethod(paddle_version >= PADDLE_3_1), 10.0 ** abs(decimals)
    if decimals > 0:
        return lax.round(x * power, ties) / power
    return lax.round(x / power, ties) * power if decimals else lax.round(x, ties)


@op("isfinite_v2", rows=ROW_WISE)
def is_finite(x: Array) -> Array:
    return jnp.isfinite(x)


@op("isinf_v2", rows=ROW_WISE)
def is_inf(x: Array) -> Array:
    return jnp.isinf(x)


@op("isnan_v2", rows=ROW_WISE)
def is_nan(x: Array) -> Array:
    return jnp.isnan(x)


@op("cast", rows=ROW_WISE, folds=True, ignores="in_dtype", layout=POINTWISE)
def cast(x: Array, *, out_dtype: int) -> Array:
    dtype = dtype_of(out_dtype)
    if x.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4:
        x = x.astype("int32")  # Fluid wraps around where XLA would saturate.
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "bc" else x).astype(dtype)


def scalar_like(value: float | Array, x: Array) -> Array:
    """An attribute in the dtype of `x`. For integers that truncates it, as Fluid does."""
    return namespace(value).asarray(value).astype(x.dtype)


@op(
    "scale",
    rows=ROW_WISE,
    folds=True,
    overrides={"scale": "ScaleTensor"},
    layout=POINTWISE,
    copies=True,
)
def scale(
    x: SparseRows | Array,
    *,
    scale: float | Array = 1.0,
    bias: float | Array = 0.0,
    bias_after_scale: bool = True,
) -> SparseRows | Array:
    values = x.values if isinstance(x, SparseRows) else x
    factor, shift = scalar_like(scale, values), scalar_like(bias, values)
    if isinstance(bias, float | int) and bias == 0:
        values = values * factor
    else:
        values = values * factor + shift if bias_after_scale else (values + shift) * factor
    return x.with_values(values) if isinstance(x, SparseRows) else values


@op("increment", rows=ROW_WISE, folds=True)
def increment(x: Array, *, step: float = 1.0) -> Array:
    return x + scalar_like(step, x)


def _bound_like(bound: float | Array, x: Array) -> Array:
    """A bound in the dtype of `x`. An absent one is saved as a float too large for an integer."""
    if isinstance(bound, Array):
        return bound.astype(x.dtype)
    if not is_inexact(x):
        limits = np.iinfo(x.dtype)
        bound = min(max(bound, limits.min), limits.max)
    return scalar_like(bound, x)


@op("clip", rows=ROW_WISE, overrides={"min": "Min", "max": "Max"}, layout=POINTWISE)
def clip(x: SparseRows | Array, *, min: float | Array, max: float | Array) -> SparseRows | Array:
    check(min <= max, "min must not be greater than max")
    x = x.summed() if isinstance(x, SparseRows) else x
    values = x.values if isinstance(x, SparseRows) else x
    clipped = clamp(values, _bound_like(min, values), _bound_like(max, values))
    return x.with_values(clipped) if isinstance(x, SparseRows) else clipped
