"""The ops that Paddle 3 writes on a GPU where, on a CPU, it writes several plain ones."""

from collections.abc import Sequence
from typing import Any

from fluidjax.formats.pir.builder import Builder, Untranslatable, Value
from fluidjax.formats.pir.compounds import cast, masked_fill, rule, scalar
from fluidjax.formats.pir.syntax import TensorType
from fluidjax.values.dtypes import BOOL, FLOAT32, FLOAT64, INT64


def _plus(b: Builder, x: Value, addend: Value | None, axis: int = -1) -> Value:
    return b.op("elementwise_add", X=x, Y=addend, axis=axis) if addend else x


def _wide(b: Builder, x: Value) -> Value:
    return x if x.dtype in (FLOAT32, FLOAT64) else cast(b, x, dtype=FLOAT32)


def _variance(b: Builder, x: Value, axes: Sequence[int], keepdim: bool, correction: float) -> Value:
    mean = b.op("reduce_mean", X=x, dim=axes, keep_dim=True)
    squares = b.op("square", X=b.op("elementwise_sub", X=x, Y=mean))
    whole, means = (b.op("size", like=TensorType(INT64), Input=each) for each in (x, mean))
    count = cast(b, b.op("elementwise_floordiv", X=whole, Y=means), dtype=x.dtype)
    freedom = b.op("relu", X=b.op("scale", X=count, bias=-correction))
    total = b.op("reduce_sum", X=squares, dim=axes, keep_dim=keepdim)
    return b.op("elementwise_div", X=total, Y=freedom)


@rule("var")
def var(
    b: Builder, x: Value, *, axis: Sequence[int], keepdim: bool, unbiased: Any, correction: float
) -> Value:
    """`correction` already follows from `unbiased`."""
    return cast(b, _variance(b, _wide(b, x), axis, keepdim, correction), dtype=x.dtype)


@rule("std")
def std(
    b: Builder, x: Value, *, axis: Sequence[int], keepdim: bool, unbiased: Any, correction: float
) -> Value:
    variance = _variance(b, _wide(b, x), axis, keepdim, correction)
    return cast(b, b.op("sqrt", X=variance), dtype=x.dtype)


@rule("nansum")
def nansum(b: Builder, x: Value, *, axis: Sequence[int], dtype: int | None, keepdim: bool) -> Value:
    numbers = masked_fill(b, x, b.op("isnan_v2", like=TensorType(BOOL), X=x), scalar(b, 0, x))
    return b.op(
        "reduce_sum", "Out", TensorType(), X=numbers, dim=axis, keep_dim=keepdim, out_dtype=dtype
    )


@rule("rms_norm")
def rms_norm(
    b: Builder, x: Value, scale: Value | None, *, normalized_shape: Sequence[int], epsilon: float
) -> Value:
    first = -len(normalized_shape)
    return b.op("rms_norm", "out", x=x, norm_weight=scale, begin_norm_axis=first, epsilon=epsilon)


@rule("fused_rms_norm_ext fast_rms_norm")
def rms_norm_of_rows(b: Builder, x: Value, scale: Value, *, epsilon: float) -> Value:
    y = rms_norm(b, x, scale, normalized_shape=[-1], epsilon=epsilon)
    return y if x.dtype == scale.dtype else cast(b, y, dtype=scale.dtype)


@rule("add_group_norm_silu")
def residual_group_norm(
    b: Builder,
    x: Value,
    residual: Value | None,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float,
    groups: int,
    data_format: str,
    activation: str,
) -> tuple[Value, Value]:
    """The norm, and the sum that it is of."""
    if activation not in ("", "silu"):
        raise Untranslatable(f"its activation {activation!r} is not supported")
    total = _plus(b, x, residual) if residual else b.copy(x)
    settings = {"epsilon": epsilon, "groups": groups, "data_layout": data_format}
    y = b.op("group_norm", "Y", None, X=total, Scale=scale, Bias=bias, **settings)
    return b.op("silu", X=y) if activation else y, total


@rule("depthwise_conv2d_bias")
def depthwise_convolution(
    b: Builder,
    x: Value,
    kernel: Value,
    bias: Value | None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str,
    groups: int,
    dilations: Sequence[int],
    data_format: str,
) -> Value:
    y = b.op(
        "depthwise_conv2d",
        "Output",
        Input=x,
        Filter=kernel,
        strides=strides,
        paddings=paddings,
        padding_algorithm=padding_algorithm,
        groups=groups,
        dilations=dilations,
        data_format=data_format,
    )
    return _plus(b, y, bias, 1 if data_format == "NCHW" else -1)
