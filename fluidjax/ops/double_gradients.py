"""The gradients of gradient ops, as Fluid 1.8 saves them.

A gradient op maps `DOut` to `DX` and `DY`. Its own gradient op receives the cotangents `DDX` and
`DDY` of those, and returns `DDOut` along with cotangents for whatever else the first one read.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from fluidjax.ops.activations import elu, leaky_relu, relu
from fluidjax.ops.axes import broadcast_at
from fluidjax.ops.products import mul
from fluidjax.ops.registry import op
from fluidjax.ops.surrogates import second_gradient
from fluidjax.ops.versions import FLUID


def _or_zeros(dd: Array | None, like: Array) -> Array:
    return jnp.zeros_like(like) if dd is None else dd


@op("relu_grad_grad", inputs="Out DDX", outputs="DDOut", lod="DDOut")
def relu_grad_grad(out: Array, ddx: Array) -> Array:
    ddout: Array = jax.jvp(relu, [out], [ddx])[1]
    return ddout


@op("leaky_relu_grad_grad", inputs="DDX Out? X?", outputs="DDOut", lod="DDOut")
def leaky_relu_grad_grad(
    ddx: Array,
    out: Array | None = None,
    x: Array | None = None,
    *,
    alpha: float = 0.02,
    paddle_version: int = FLUID,
) -> Array:
    function = functools.partial(leaky_relu, alpha=alpha, paddle_version=paddle_version)
    ddout: Array = jax.jvp(function, [out if x is None else x], [ddx])[1]
    return ddout


@op("elu_grad_grad", inputs="X DOut DDX", outputs="DX DDOut", lod="DDOut DX")
def elu_grad_grad(x: Array, dout: Array, ddx: Array, *, alpha: float = 1.0) -> tuple[Array, ...]:
    return second_gradient(functools.partial(elu, alpha=alpha), [x], dout, [ddx])


@op("square_grad_grad", inputs="X DOut DDX", outputs="DX DDOut", lod="DDOut DX")
def square_grad_grad(x: Array, dout: Array, ddx: Array) -> tuple[Array, ...]:
    return second_gradient(jnp.square, [x], dout, [ddx])


@op("sqrt_grad_grad", inputs="Out DX DDX", outputs="DDOut DOut", lod="DDOut DOut")
def sqrt_grad_grad(out: Array, dx: Array, ddx: Array) -> tuple[Array, Array]:
    """`sqrt_grad` reads the result and not the input, so `DOut` is the cotangent of `Out`."""
    return ddx / (2 * out), -dx * ddx / out


@op("reshape2_grad_grad", inputs="DOut DDX", outputs="DDOut", ignores="shape")
def reshape2_grad_grad(dout: Array, ddx: Array) -> Array:
    return ddx.reshape(dout.shape)


@op(
    "mul_grad_grad",
    inputs="X Y DOut DDX? DDY?",
    outputs="DX DY DDOut",
    lod={"DDOut": "DOut", "DX": "X", "DY": "Y"},
)
def mul_grad_grad(
    x: Array,
    y: Array,
    dout: Array,
    ddx: Array | None = None,
    ddy: Array | None = None,
    *,
    x_num_col_dims: int = 1,
    y_num_col_dims: int = 1,
) -> tuple[Array, ...]:
    function = functools.partial(mul, x_num_col_dims=x_num_col_dims, y_num_col_dims=y_num_col_dims)
    return second_gradient(function, [x, y], dout, [ddx, ddy])


def _plus(dout: Array, ddx: Array | None, ddy: Array, axis: int) -> Array:
    total = jnp.add(*broadcast_at(_or_zeros(ddx, dout), ddy, axis))
    return jnp.broadcast_to(total, dout.shape)


@op("elementwise_add_grad_grad", inputs="DOut Y DDX? DDY?", outputs="DDOut", lod="DDOut")
def elementwise_add_grad_grad(
    dout: Array, y: Array, ddx: Array | None = None, ddy: Array | None = None, *, axis: int = -1
) -> Array:
    return _plus(dout, ddx, _or_zeros(ddy, y), axis)


@op("elementwise_sub_grad_grad", inputs="DOut Y DDX? DDY?", outputs="DDOut", lod="DDOut")
def elementwise_sub_grad_grad(
    dout: Array, y: Array, ddx: Array | None = None, ddy: Array | None = None, *, axis: int = -1
) -> Array:
    return _plus(dout, ddx, -_or_zeros(ddy, y), axis)


def _times(x: Array, y: Array, axis: int) -> Array:
    return jnp.multiply(*broadcast_at(x, y, axis))


@op(
    "elementwise_mul_grad_grad",
    inputs="X Y DOut DDX? DDY?",
    outputs="X@GRAD Y@GRAD DDOut",
    lod={"DDOut": "DOut", "X@GRAD": "X", "Y@GRAD": "Y"},
)
def elementwise_mul_grad_grad(
    x: Array,
    y: Array,
    dout: Array,
    ddx: Array | None = None,
    ddy: Array | None = None,
    *,
    axis: int = -1,
) -> tuple[Array, ...]:
    return second_gradient(functools.partial(_times, axis=axis), [x, y], dout, [ddx, ddy])


@op(
    "elementwise_div_grad_grad",
    inputs="DX Y Out DDX? DDY?",
    outputs="DDOut DOut Y@GRAD",
    lod={"DDOut": "DX", "DOut": "DX", "Y@GRAD": "Y"},
)
def elementwise_div_grad_grad(
    dx: Array,
    y: Array,
    out: Array,
    ddx: Array | None = None,
    ddy: Array | None = None,
    *,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """`elementwise_div_grad` reads `Y` and `Out`, so these get the cotangents, and `X` none."""

    def gradients(dout: Array, out: Array, y: Array) -> tuple[Array, Array]:
        dx = _times(dout, 1 / y, axis)
        return dx, -jax.linear_transpose(lambda y: _times(out, y, axis), y)(dx)[0]

    _, pull_back = jax.vjp(gradients, _times(dx, y, axis), out, y)
    cotangents: tuple[Array, Array, Array] = pull_back((_or_zeros(ddx, dx), _or_zeros(ddy, y)))
    return cotangents
