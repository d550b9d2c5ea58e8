"""Layers that combine tensors element by element, multiply them as matrices, or reduce them."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from fluidjax.fluid import unique_name
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.framework.errors import BuildError
from fluidjax.fluid.framework.operator import listed
from fluidjax.fluid.layers import ops
from fluidjax.fluid.layers.builder import Layer, apply, scalar
from fluidjax.fluid.layers.tensor import assign

__all__ = [
    "addcmul", "addmm", "allclose", "bmm", "clamp", "clip", "clip_by_norm", "cos_sim", "cross",
    "dist", "dot", "elementwise_add", "elementwise_div", "elementwise_equal",
    "elementwise_floordiv", "elementwise_max", "elementwise_min", "elementwise_mod",
    "elementwise_mul", "elementwise_pow", "elementwise_sub", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logsumexp", "matmul", "mean", "mul", "reduce_all", "reduce_any",
    "reduce_max", "reduce_mean", "reduce_min", "reduce_prod", "reduce_sum", "scale", "sum",
]  # fmt: skip

Axes = int | Sequence[int] | None


class _Elementwise(Protocol):
    def __call__(
        self,
        x: Variable,
        y: Variable,
        axis: int = -1,
        act: str | None = None,
        name: str | None = None,
    ) -> Variable: ...


class _Logical(Protocol):
    def __call__(
        self, x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
    ) -> Variable: ...


class _Reduction(Protocol):
    def __call__(
        self, input: Variable, dim: Axes = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable: ...


def _elementwise(type: str, formula: str) -> _Elementwise:
    def function(
        x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
    ) -> Variable:
        layer = Layer(type, name, act=act)
        return layer.append_activation(layer.op(type, X=x, Y=y, axis=axis))

    function.__name__ = function.__qualname__ = type
    function.__doc__ = f"{formula}, with the shorter shape laid against the longer from `axis` on."
    return function


def _logical(type: str, formula: str) -> _Logical:
    def function(
        x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
    ) -> Variable:
        return apply(type, name, X=x, Y=y, Out=out)

    function.__name__ = function.__qualname__ = type
    function.__doc__ = f"{formula}, element by element."
    return function


def _reduction(type: str, result: str) -> _Reduction:
    def function(
        input: Variable, dim: Axes = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable:
        axes = [] if dim is None else np.ravel(dim).tolist()
        return apply(type, name, X=input, dim=axes or [0], keep_dim=keep_dim, reduce_all=not axes)

    function.__name__ = function.__qualname__ = type
    function.__doc__ = f"{result} over the axes `dim`, or over all."
    return function


elementwise_add = _elementwise("elementwise_add", "x + y")
elementwise_sub = _elementwise("elementwise_sub", "x - y")
elementwise_mul = _elementwise("elementwise_mul", "x * y")
elementwise_div = _elementwise("elementwise_div", "x / y")
elementwise_floordiv = _elementwise("elementwise_floordiv", "x // y")
elementwise_mod = _elementwise("elementwise_mod", "x % y")
elementwise_pow = _elementwise("elementwise_pow", "x ** y")
elementwise_max = _elementwise("elementwise_max", "The greater of x and y")
elementwise_min = _elementwise("elementwise_min", "The lesser of x and y")
logical_and = _logical("logical_and", "x and y")
logical_or = _logical("logical_or", "x or y")
logical_xor = _logical("logical_xor", "x or y but not both")
reduce_sum = _reduction("reduce_sum", "The sum")
reduce_mean = _reduction("reduce_mean", "The mean")
reduce_max = _reduction("reduce_max", "The maximum")
reduce_min = _reduction("reduce_min", "The minimum")
reduce_prod = _reduction("reduce_prod", "The product")
reduce_all = _reduction("reduce_all", "Whether all are true")
reduce_any = _reduction("reduce_any", "Whether any is true")


def logical_not(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """not x, element by element."""
    return apply("logical_not", name, X=x, Out=out)


def mean(x: Variable, name: str | None = None) -> Variable:
    """The mean of all elements."""
    return apply("mean", name, X=x)


def sum(x: Variable | Sequence[Variable]) -> Variable:
    """The sum of several tensors."""
    return apply("sum", X=listed(x))


def logsumexp(
    x: Variable,
    dim: Axes = None,
    keepdim: bool = False,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """log(sum(exp(x))) over the axes `dim`, or over all."""
    total = reduce_sum(ops.exp(x), dim, keepdim)
    return Layer("log" if out is None else "logsumexp", name).op("log", X=total, Out=out)


def scale(
    x: Variable,
    scale: float | Variable = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """scale * x + bias, or else scale * (x + bias)."""
    layer = Layer("scale", name, act=act)
    factor = {"ScaleTensor" if isinstance(scale, Variable) else "scale": scale}
    out = layer.op("scale", X=x, bias=bias, bias_after_scale=bias_after_scale, **factor)
    return layer.append_activation(out)


def _clipped(type: str, x: Variable, name: str | None, **attrs: Any) -> Variable:
    layer = Layer(type, name)
    name = name or unique_name.generate_with_ignorable_key(f"{layer.name}.tmp")
    out = layer.create_variable(x.type, name)
    return layer.op(type, X=x, Out=out, **attrs)


def clip(x: Variable, min: float, max: float, name: str | None = None) -> Variable:
    """x limited to [min, max]."""
    return _clipped("clip", x, name, min=min, max=max)


def clip_by_norm(x: Variable, max_norm: float, name: str | None = None) -> Variable:
    """x scaled down, if need be, to a Euclidean norm of `max_norm`."""
    return _clipped("clip_by_norm", x, name, max_norm=max_norm)


def clamp(
    input: Variable,
    min: float | Variable | None = None,
    max: float | Variable | None = None,
    output: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """`input` limited on one side or both."""
    if min is None and max is None:
        raise BuildError("clamp needs min or max")
    bounds: dict[str, Any] = {"min": -np.inf, "max": np.inf}
    for side, bound in ("min", min), ("max", max):
        bounds |= {} if bound is None else scalar(bound, side, side.title())
    return Layer("clamp", name).op("clip", X=input, Out=output, **bounds)


def addcmul(
    input: Variable,
    tensor1: Variable,
    tensor2: Variable,
    value: float = 1.0,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """input + value * tensor1 * tensor2."""
    result = elementwise_add(input, elementwise_mul(tensor1, tensor2) * value)
    return result if out is None else assign(result, out)


def mul(
    x: Variable,
    y: Variable,
    x_num_col_dims: int = 1,
    y_num_col_dims: int = 1,
    name: str | None = None,
) -> Variable:
    """The product of two tensors, each flattened to a matrix after so many axes."""
    return Layer("mul", name).ops_from("Out", locals())[0]


def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Variable:
    """`alpha` times the product of two matrices, or of two batches of them."""
    return Layer("matmul", name).ops_from("Out", locals())[0]


def bmm(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """The products of two batches of matrices."""
    return apply("bmm", name, X=x, Y=y)


def addmm(
    input: Variable,
    x: Variable,
    y: Variable,
    alpha: float = 1.0,
    beta: float = 1.0,
    name: str | None = None,
) -> Variable:
    """beta * input + alpha * x @ y."""
    return apply("addmm", name, Input=input, X=x, Y=y, Alpha=alpha, Beta=beta)


def dot(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """The inner product of two vectors, or of each pair of rows."""
    layer = Layer("dot", name)
    return layer.op("dot", X=x, Y=y, Out=layer.named(name, x.dtype))


def cross(input: Variable, other: Variable, dim: int | None = None) -> Variable:
    """The cross product along `dim`, by default the first axis of size 3."""
    return apply("cross", X=input, Y=other, dim=dim)


def dist(x: Variable, y: Variable, p: float = 2) -> Variable:
    """The p-norm of x - y."""
    return apply("dist", X=x, Y=y, p=p)


def cos_sim(X: Variable, Y: Variable) -> Variable:
    """The cosine between each pair of rows."""
    return apply("cos_sim", None, "Out XNorm YNorm", X=X, Y=Y)


def elementwise_equal(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """x == y."""
    return Layer("elementwise_equal", name).op("equal", "Out:bool!", X=x, Y=y)


def allclose(
    input: Variable,
    other: Variable,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Variable:
    """Whether |input - other| <= atol + rtol * |other| everywhere."""
    return Layer("allclose", name).ops_from("Out:bool", locals())[0]
