"""Activations and functions of one element, on their kinks as well as between them."""

import numpy as np

from tests.recorder import FLUID, PADDLE_2, Op, case


def with_kinks(draw, *kinks, dtype="float32"):
    return np.concatenate([draw.floats(5, low=-4, high=4, dtype=dtype), np.array(kinks, dtype)])


@case
def kinks(draw):
    x = with_kinks(draw, 0, 0.5, -0.5, 1, 2, -2, 3, -3, 6, 30, -30)
    for name in [
        "relu",
        "logsigmoid",
        "sigmoid",
        "tanh",
        "tanh_shrink",
        "softsign",
        "softplus",
        "abs",
        "sign",
    ]:
        yield Op(name, X=x, grad="X")
    for name in ["leaky_relu", "relu6", "hard_swish", "swish", "mish", "selu", "gelu"]:
        yield Op(name, X=x, grad="X")
        yield Op(name, X=x, grad="X", paddle=PADDLE_2)
    yield Op("relu6", X=x, threshold=2.0, grad="X")
    yield Op("brelu", X=x, t_min=-0.5, t_max=2.0, grad="X")
    yield Op("thresholded_relu", X=x, grad="X")
    yield Op("hard_sigmoid", X=x, slope=0.25, grad="X")
    yield Op("hard_shrink", X=x, grad="X")
    yield Op("softshrink", X=x, lambda_=1.0, grad="X")
    yield Op("soft_relu", X=x, threshold=2.5, grad="X")
    yield Op("stanh", X=x, scale_a=draw.float(), grad="X")
    yield Op("swish", X=x, beta=draw.float(), grad="X")
    yield Op("mish", X=x, threshold=1.5, grad="X")
    yield Op("mish", X=x, threshold=1.5, grad="X", paddle=PADDLE_2)
    yield Op("hard_swish", X=x, threshold=4.0, scale=5.0, offset=2.0, grad="X")
    yield Op("gelu", X=x, approximate=True, grad="X")
    yield Op("elu", X=x, alpha=draw.float(), grad="X")
    yield Op("clip", X=x, min=-0.5, max=2.0, grad="X")
    yield Op("leaky_relu", X=x, alpha=2.0, grad="X")
    yield Op("leaky_relu", X=x, alpha=-0.5, grad="X")
    yield Op("elu", X=x, alpha=-0.5, grad="X")
    yield Op("silu", X=x, grad="X", paddle=PADDLE_2)
    yield Op("celu", X=x, alpha=draw.float(0.5, 2), grad="X", paddle=PADDLE_2)
    yield Op("softplus", X=x, beta=2.0, threshold=3.0, grad="X", paddle=PADDLE_2)
    yield Op("leaky_relu", X=x, alpha=2.0, grad="X", paddle=PADDLE_2)
    yield Op("elu", X=x, alpha=-0.5, grad="X", paddle=PADDLE_2)


@case
def along_an_axis(draw):
    x = draw.floats(3, 4, 2, 2)
    for mode, alpha in [("all", [1]), ("channel", [1, 4, 1, 1]), ("element", [1, 4, 2, 2])]:
        yield Op("prelu", X=x, Alpha=draw.floats(*alpha), mode=mode, grad="X Alpha")
    last = {"mode": "channel", "data_format": "NHWC", "paddle": PADDLE_2}
    yield Op("prelu", X=x, Alpha=draw.floats(2), grad="X Alpha", **last)
    yield Op("maxout", X=np.round(x), groups=2, axis=draw.choice(1, 3), grad="X")
    yield Op("softmax", X=draw.sequences([2, 3], 4), grad="X")
    yield Op("softmax", X=draw.sequences([2, 3], 4), axis=0, grad="X")
    yield Op("softmax", X=np.float32([[0, -200, 1]]), atol=0)
    yield Op("softmax", X=draw.floats(), grad="X", paddle=PADDLE_2)
    yield Op("log_softmax", X=x, axis=draw.int(-4, 4), grad="X", paddle=PADDLE_2)
    yield Op("log_softmax", X=np.float32([[0, -200, 1]]), grad="X", paddle=PADDLE_2)


@case
def maths(draw):
    x = draw.sequences([1, 2], 2, low=0.1, high=0.9)
    for name in ["exp", "log", "log1p", "sqrt", "rsqrt", "reciprocal", "square"]:
        yield Op(name, X=x, grad="X")
    for name in ["sin", "cos", "asin", "acos", "atan", "erf"]:
        yield Op(name, X=x, grad="X")
    x = x.array
    for name in [
        "expm1",
        "log2",
        "log10",
        "tan",
        "sinh",
        "cosh",
        "asinh",
        "atanh",
        "erfinv",
        "lgamma",
        "digamma",
    ]:
        yield Op(name, X=x, grad="X", paddle=PADDLE_2)
    for name in ["i0", "i0e", "i1", "i1e"]:
        yield Op(name, x=x * 4 - 2, grad="x", paddle=PADDLE_2)
    yield Op("acosh", X=x + 1, grad="X", paddle=PADDLE_2)
    yield Op("polygamma", x=x, n=2, grad="x", paddle=PADDLE_2)
    yield Op("logit", X=x, eps=0.25, grad="X", paddle=PADDLE_2)
    yield Op("log", X=draw.ints(3, low=1), paddle=PADDLE_2)
    for name, paddle in [("floor", FLUID), ("ceil", FLUID), ("trunc", PADDLE_2)]:
        yield Op(name, X=with_kinks(draw, 1, -1.5), grad="X", paddle=paddle)
    yield Op("round", X=with_kinks(draw, 0.5, -0.5, 2.5), grad="X", paddle=PADDLE_2)
    for name in ["isfinite_v2", "isinf_v2", "isnan_v2"]:
        yield Op(name, X=with_kinks(draw, np.nan, np.inf, -np.inf), paddle=PADDLE_2)


@case
def scaling(draw):
    x, ints = draw.sequences([2, 1], 2), draw.ints(4, low=-9)
    yield Op("pow", X=x, factor=3.0, grad="X")
    yield Op("pow", X=np.abs(x.array), FactorTensor=np.float32([1.5]), grad="X")
    yield Op("pow", X=ints, factor=2.0)
    yield Op("scale", X=x, scale=2.5, bias=1.0, bias_after_scale=draw.bool(), grad="X")
    yield Op("scale", X=x, ScaleTensor=draw.floats(1), grad="X")
    yield Op("scale", X=ints, scale=2.5, bias=-1.5)
    yield Op("scale", X=ints, scale=2.5, bias=-1.5, paddle=PADDLE_2)
    yield Op("scale", X=draw.sparse(5, 4, 2), scale=2.0, state={"Out": "X"})
    yield Op("clip", X=x, Min=np.float32([-0.25]), min=0.0, max=0.5, grad="X")
    yield Op("clip", X=ints, min=-2.0, max=float(2**31 - 2**7), paddle=PADDLE_2)
    yield Op("increment", X=draw.ints(1), step=2.0)
    yield Op("cast", X=x, in_dtype=5, out_dtype=6, grad="X")
    yield Op("cast", X=x.array * 5, in_dtype=5, out_dtype=draw.choice(0, 2, 3))
    yield Op("cast", X=x.array * 5, in_dtype=5, out_dtype=20)
