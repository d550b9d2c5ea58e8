"""Layers that engines fuse, or have a kernel for, only if they come as ONNX's own operators."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.batch_norm import is_frozen
from fluidjax.ops.windows import is_channels_last
from fluidjax_converters.onnx_model.graph import is_static
from fluidjax_converters.onnx_model.ops.table import native
from fluidjax_converters.onnx_model.staging import operator, spec

# Up to this factor, float32 picks the same nearest cell in Fluid's way and in ONNX's.
_LARGEST_REPEAT = 32


@native("relu")
def relu(y: Array, x: Array) -> Any:
    return operator("Relu", y, x)


@native("relu6 brelu")
def clip(y: Array, x: Array, *, threshold: float = 0, t_min: float = 0, t_max: Any = None) -> Any:
    bounds = t_min, threshold if t_max is None else t_max
    return operator("Clip", y, x, *(np.array(bound, x.dtype) for bound in bounds))


@native("leaky_relu")
def leaky_relu(y: Array, x: Array, *, alpha: float, **_: Any) -> Any:
    return operator("LeakyRelu", y, x, alpha=float(alpha)) if 0 <= alpha <= 1 else None


@native("prelu")
def prelu(y: Array, x: Array, alpha: Array, *, mode: str, data_format: str) -> Any:
    channels = (-1,) + (1,) * (x.ndim - 2 if data_format.startswith("NC") else 0)
    shape = {"all": (), "channel": channels, "element": x.shape[1:]}[mode]
    return operator("PRelu", y, x, alpha.reshape(shape))


@native("hard_sigmoid")
def hard_sigmoid(y: Array, x: Array, *, slope: float, offset: float) -> Any:
    return operator("HardSigmoid", y, x, alpha=float(slope), beta=float(offset))


@native("hard_swish")
def hard_swish(y: Array, x: Array, *, threshold: float, scale: float, offset: float) -> Any:
    return operator("HardSwish", y, x) if (threshold, scale, offset) == (6, 6, 3) else None


@native("swish silu")
def swish(y: Array, x: Array, *, beta: float) -> Any:
    return x * lax.logistic(x) if beta == 1 else None


@native("gelu")
def gelu(y: Array, x: Array, *, approximate: bool) -> Any:
    """The opset has no Gelu, but engines know it by these steps in this order."""
    return None if approximate else x * (lax.erf(x / math.sqrt(2)) + 1) * 0.5


@native("softmax")
def softmax(y: Array, x: Array, *, axis: int) -> Any:
    return operator("Softmax", y, x, axis=axis) if x.ndim else None


@native("mul")
def mul(y: Array, x: Array, weight: Array, *, x_num_col_dims: int, **_: Any) -> Any:
    """Without the reshapes, which would stand between the product and its bias."""
    return x @ weight if (x_num_col_dims, weight.ndim) == (x.ndim - 1, 2) else None


def _affine(scale: Array | None, bias: Array | None, shape: Sequence[int], dtype: Any) -> Any:
    return [
        jnp.full(shape, default, dtype) if x is None else x.reshape(shape).astype(dtype)
        for x, default in ((scale, 1), (bias, 0))
    ]


@native("batch_norm sync_batch_norm")
def batch_norm(
    y: Array,
    x: Array,
    scale: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    data_layout: str,
    **attributes: Any,
) -> Any:
    if is_channels_last(data_layout) or not is_frozen(**attributes):
        return None
    terms = [
        *_affine(scale, bias, x.shape[1:2], x.dtype),
        *_affine(variance, mean, x.shape[1:2], x.dtype)[::-1],
    ]
    return operator("BatchNormalization", y, x, *terms, epsilon=epsilon)


@native("layer_norm")
def layer_norm(
    y: Array, x: Array, scale: Any, bias: Any, *, epsilon: float, begin_norm_axis: int, **_: Any
) -> Any:
    terms = _affine(scale, bias, x.shape[begin_norm_axis:], x.dtype)
    return operator("LayerNormalization", y, x, *terms, axis=begin_norm_axis, epsilon=epsilon)


@native("instance_norm")
def instance_norm(y: Array, x: Array, scale: Any, bias: Any, *, epsilon: float, **_: Any) -> Any:
    terms = _affine(scale, bias, x.shape[1:2], x.dtype)
    return operator("InstanceNormalization", y, x, *terms, epsilon=epsilon) if x.ndim > 2 else None


@native("group_norm")
def group_norm(
    y: Array, x: Array, scale: Any, bias: Any, *, groups: int, epsilon: float, **attributes: Any
) -> Any:
    if is_channels_last(attributes["data_layout"]) or x.shape[1] % groups:
        return None
    grouped = x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    plain = _affine(None, None, [groups], x.dtype)
    grouped = operator("InstanceNormalization", grouped, grouped, *plain, epsilon=epsilon)
    scale, bias = _affine(scale, bias, (x.shape[1],) + (1,) * (x.ndim - 2), x.dtype)
    return grouped.reshape(x.shape) * scale + bias


@native("pool2d pool3d")
def average_pool(
    y: Array,
    x: Array,
    *,
    pooling_type: str,
    ksize: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    global_pooling: bool,
    adaptive: bool,
    exclusive: bool,
    **attributes: Any,
) -> Any:
    if pooling_type != "avg" or is_channels_last(attributes["data_format"]):
        return None
    if global_pooling or adaptive:
        return operator("GlobalAveragePool", y, x) if all(n == 1 for n in y.shape[2:]) else None
    if attributes["padding_algorithm"] != "EXPLICIT" or not len(ksize) == len(paddings) == len(
        strides
    ):
        return None
    axes = zip(x.shape[2:], y.shape[2:], ksize, strides, paddings, strict=True)
    if not all(
        pad < k and new == (old + 2 * pad - k) // step + 1 for old, new, k, step, pad in axes
    ):
        return None
    geometry = {"kernel_shape": list(ksize), "strides": list(strides), "pads": list(paddings) * 2}
    return operator("AveragePool", y, x, count_include_pad=int(not exclusive), **geometry)


@native("nearest_interp nearest_interp_v2 bilinear_interp bilinear_interp_v2")
def resize(
    y: Array,
    x: Array,
    *,
    interp_method: str,
    scale: Any,
    align_corners: bool,
    align_mode: int,
    data_layout: str,
    **_: Any,
) -> Any:
    """Resize, where it picks the cells that Fluid does."""
    if is_channels_last(data_layout) or x.ndim != 4 or y.shape == x.shape:
        return None
    factors = [new // old for old, new in zip(x.shape, y.shape, strict=True)]
    repeats = is_static(factors) and y.shape == tuple(
        map(math.prod, zip(x.shape, factors, strict=True))
    )
    # A scale of Paddle 2's sets the step too, which then need not be the ratio of the sizes.
    steps = (
        list(np.broadcast_to(scale, 2))
        if isinstance(scale, tuple) and scale and min(scale) > 0
        else None
    )
    if steps and not (repeats and steps == factors[2:]):
        return None
    if (
        interp_method == "nearest"
        and repeats
        and not align_corners
        and max(factors) <= _LARGEST_REPEAT
    ):
        mode, positions = "nearest", "asymmetric"
    elif interp_method == "bilinear":
        centres = "pytorch_half_pixel" if align_mode == 0 else "asymmetric"
        mode, positions = "linear", "align_corners" if align_corners else centres
    else:
        return None
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": positions,
        "nearest_mode": "floor",
    }
    if repeats:
        return operator("Resize", y, x, None, np.array(factors, np.float32), **attributes)
    like = spec(y.shape, x.dtype)
    return operator("Resize", like, x, None, None, y.shape[2:], axes=[2, 3], **attributes)
