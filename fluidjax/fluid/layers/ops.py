"""Layers that apply one function to each element."""

import warnings
from typing import Any, Protocol

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.initializer import Constant
from fluidjax.fluid.layers.builder import Layer, apply, one_of, scalar
from fluidjax.fluid.layers.tensor import assign

__all__ = [
    "abs", "acos", "asin", "atan", "brelu", "ceil", "cos", "cumsum", "elu", "erf", "exp", "floor",
    "gelu", "hard_shrink", "hard_sigmoid", "hard_swish", "leaky_relu", "log", "log1p", "logsigmoid",
    "mish", "pow", "prelu", "reciprocal", "relu", "relu6", "round", "rsqrt", "selu", "sigmoid",
    "sign", "sin", "soft_relu", "softplus", "softshrink", "softsign", "sqrt", "square", "stanh",
    "swish", "tanh", "tanh_shrink", "thresholded_relu",
]  # fmt: skip


class _Unary(Protocol):
    def __call__(self, x: Variable, name: str | None = None) -> Variable: ...


def _unary(type: str) -> _Unary:
    def layer(x: Variable, name: str | None = None) -> Variable:
        return apply(type, name, X=x)

    layer.__name__ = layer.__qualname__ = type
    layer.__doc__ = f"The {type} of each element."
    return layer


abs = _unary("abs")
acos = _unary("acos")
asin = _unary("asin")
atan = _unary("atan")
ceil = _unary("ceil")
cos = _unary("cos")
exp = _unary("exp")
floor = _unary("floor")
log = _unary("log")
logsigmoid = _unary("logsigmoid")
reciprocal = _unary("reciprocal")
relu = _unary("relu")
round = _unary("round")
rsqrt = _unary("rsqrt")
sigmoid = _unary("sigmoid")
sin = _unary("sin")
softplus = _unary("softplus")
softsign = _unary("softsign")
sqrt = _unary("sqrt")
square = _unary("square")
tanh = _unary("tanh")
tanh_shrink = _unary("tanh_shrink")


def sign(x: Any) -> Variable:
    """-1, 0 or 1 for each element of a variable or a NumPy array."""
    return apply("sign", X=x if isinstance(x, Variable) else assign(x))


def erf(x: Variable) -> Variable:
    """The error function."""
    return apply("erf", X=x)


def log1p(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """log(1 + x)."""
    return apply("log1p", name, X=x, Out=out)


def pow(x: Variable, factor: float | Variable = 1.0, name: str | None = None) -> Variable:
    """x to the power `factor`."""
    return apply("pow", name, X=x, **scalar(factor, "factor", "FactorTensor"))


def cumsum(
    x: Variable, axis: int | None = None, exclusive: bool | None = None, reverse: bool | None = None
) -> Variable:
    """Running sums along an axis, the last by default."""
    return apply("cumsum", X=x, axis=axis, exclusive=exclusive, reverse=reverse)


def gelu(x: Variable, approximate: bool = False) -> Variable:
    """x times the normal distribution function of x."""
    return apply("gelu", X=x, approximate=approximate)


def softshrink(x: Variable, alpha: float | None = None) -> Variable:
    """x moved `alpha` towards 0, and no further."""
    return apply("softshrink", X=x, **{"lambda": alpha})


def hard_shrink(x: Variable, threshold: float | None = None) -> Variable:
    """x where |x| exceeds `threshold`, else 0."""
    return apply("hard_shrink", X=x, threshold=threshold)


def thresholded_relu(x: Variable, threshold: float | None = None) -> Variable:
    """x where it exceeds `threshold`, else 0."""
    return apply("thresholded_relu", X=x, threshold=threshold)


def relu6(x: Variable, threshold: float = 6.0, name: str | None = None) -> Variable:
    """x clipped to [0, threshold]."""
    return apply("relu6", name, X=x, threshold=threshold)


def brelu(
    x: Variable, t_min: float = 0.0, t_max: float = 24.0, name: str | None = None
) -> Variable:
    """x clipped to [t_min, t_max]."""
    return apply("brelu", name, X=x, t_min=t_min, t_max=t_max)


def leaky_relu(x: Variable, alpha: float = 0.02, name: str | None = None) -> Variable:
    """x where it is positive, else alpha * x."""
    return apply("leaky_relu", name, X=x, alpha=alpha)


def prelu(x: Variable, mode: str, param_attr: Any = None, name: str | None = None) -> Variable:
    """`leaky_relu` with learnt slopes: one for "all", or one per "channel" or "element"."""
    shapes = {"all": [1], "channel": [1, *x.shape[1:2], 1, 1], "element": [1, *x.shape[1:]]}
    one_of("mode", mode, *shapes)
    layer = Layer("prelu", name)
    alpha = layer.create_parameter(param_attr, shapes[mode], "float32", False, Constant(0.25))
    return layer.op("prelu", X=x, Alpha=alpha, mode=mode)


def soft_relu(x: Variable, threshold: float = 40.0, name: str | None = None) -> Variable:
    """The softplus of x clipped to [-threshold, threshold]."""
    return apply("soft_relu", name, X=x, threshold=threshold)


def elu(x: Variable, alpha: float = 1.0, name: str | None = None) -> Variable:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    return apply("elu", name, X=x, alpha=alpha)


def selu(
    x: Variable, scale: float | None = None, alpha: float | None = None, name: str | None = None
) -> Variable:
    """A scaled `elu`, by default the one that keeps unit variance."""
    return apply("selu", name, X=x, scale=scale, alpha=alpha)


def stanh(
    x: Variable, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None
) -> Variable:
    """scale_b * tanh(scale_a * x)."""
    return apply("stanh", name, X=x, scale_a=scale_a, scale_b=scale_b)


def hard_sigmoid(
    x: Variable, slope: float = 0.2, offset: float = 0.5, name: str | None = None
) -> Variable:
    """slope * x + offset, clipped to [0, 1]."""
    return apply("hard_sigmoid", name, X=x, slope=slope, offset=offset)


def swish(x: Variable, beta: float = 1.0, name: str | None = None) -> Variable:
    """x * sigmoid(x). Fluid's layer loses `beta`, so its models were all trained with 1."""
    if beta != 1:
        warnings.warn(f"swish ignores beta={beta}, as it does in Fluid 1.8", stacklevel=2)
    return apply("swish", name, X=x)


def hard_swish(
    x: Variable,
    threshold: float = 6.0,
    scale: float = 6.0,
    offset: float = 3.0,
    name: str | None = None,
) -> Variable:
    """x * clip(x + offset, 0, threshold) / scale."""
    return apply("hard_swish", name, X=x, threshold=threshold, scale=scale, offset=offset)


def mish(x: Variable, threshold: float = 20, name: str | None = None) -> Variable:
    """x * tanh(softplus(x)), with softplus approximated beyond `threshold`."""
    return apply("mish", name, X=x, threshold=threshold)
