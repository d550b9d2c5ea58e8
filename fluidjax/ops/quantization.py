"""Simulated quantisation: floats that hold whole numbers. Gradients pass straight through."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.checks import check_index
from fluidjax.ops.registry import op
from fluidjax.ops.rows import ROW_WISE, masked_rows
from fluidjax.ops.surrogates import with_gradient_of
from fluidjax.ops.traits import POINTWISE
from fluidjax.ops.versions import FLUID, FLUID_1_8_2
from fluidjax.ops.windows import along
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_inexact
from fluidjax.values.ragged import rows_like, values_of

# 0 rounds halves to even and may reach one level further down; 1 rounds them away from zero.
Rounding: TypeAlias = Literal[0, 1]

abs_max_op = functools.partial(op, outputs="Out OutScale", lod="Out")
moving_average_op = functools.partial(
    op,
    inputs="X InScale InAccum? InState?",
    outputs="Out OutScale OutAccum OutState",
    lod="Out",
    statistics="InScale InAccum InState",
    calibrated=True,
)


def _top_level(bits: int) -> int:
    if not 1 <= bits <= 16:
        raise ValueError(f"the number of bits must be between 1 and 16, not {bits}")
    return (1 << (bits - 1)) - 1


def _abs_max(x: Ragged | Array, axis: int | None = None) -> Array:
    """The largest magnitude, overall or at each index of `axis`, as a vector."""
    values = lax.stop_gradient(masked_rows(x))
    others = tuple(index for index in range(values.ndim) if index != axis)
    return jnp.abs(values).max(others, initial=0).reshape(-1)


def _spread(scale: Array, x: Array, axis: int | None) -> Array:
    if scale.size != (1 if axis is None else x.shape[axis]):
        raise ValueError("there must be one scale, or one for each channel of a channel-wise op")
    return scale.reshape(()) if axis is None else along(scale, axis, x.ndim)


def _quantize(
    x: Ragged | Array,
    scale: Array,
    bits: int,
    rounding: Rounding,
    axis: int | None = None,
    *,
    restore: bool = False,
) -> Ragged | Array:
    """The level of each value, or, to `restore` it, the value which that level stands for."""
    values, top = values_of(x), _top_level(bits)
    scale = _spread(scale, values, axis).astype(values.dtype)
    gain = top * (1 / jnp.where(scale <= 1e-30, scale + 1e-6, scale))
    if rounding == 0:
        levels = jnp.clip(jnp.rint(gain * values), -top - 1, top)
    else:
        levels = lax.round(gain * jnp.clip(values, -scale, scale))
    return rows_like(x, with_gradient_of(levels * scale / top if restore else levels, values))


def _dequantize(x: Array, scale: Array, top: float, axis: int | None = None) -> Array:
    return (x if is_inexact(x) else x.astype(scale.dtype)) * _spread(scale, x, axis) / top


def _track(
    x: Ragged | Array, scale: Any, total: Any, weight: Any, rate: float, is_test: bool
) -> tuple[Any, Any, Any]:
    """The moving average of the largest magnitude, then its numerator and denominator."""
    if is_test:
        return scale, total, weight
    if total is None or weight is None:
        raise ValueError("InAccum and InState are needed, unless is_test is set")
    total, weight = rate * total + _abs_max(x), rate * weight + 1
    return total / weight, total, weight


@abs_max_op("fake_quantize_abs_max")
def fake_quantize_abs_max(
    x: Ragged | Array, *, bit_length: int = 8, round_type: Rounding = 1
) -> tuple[Ragged | Array, Array]:
    scale = _abs_max(x)
    return _quantize(x, scale, bit_length, round_type), scale


@abs_max_op("fake_quantize_dequantize_abs_max")
def fake_quantize_dequantize_abs_max(
    x: Ragged | Array, *, bit_length: int = 8, round_type: Rounding = 1
) -> tuple[Ragged | Array, Array]:
    scale = _abs_max(x)
    return _quantize(x, scale, bit_length, round_type, restore=True), scale


# In test mode Paddle 2 reads the scale from its own output.
@abs_max_op("fake_channel_wise_quantize_abs_max", assumes={"is_test": False})
def fake_channel_wise_quantize_abs_max(
    x: Array, *, bit_length: int = 8, quant_axis: Literal[0, 1] = 0, round_type: Rounding = 1
) -> tuple[Ragged | Array, Array]:
    scale = _abs_max(x, quant_axis)
    return _quantize(x, scale, bit_length, round_type, quant_axis), scale


@abs_max_op("fake_channel_wise_quantize_dequantize_abs_max")
def fake_channel_wise_quantize_dequantize_abs_max(
    x: Array, *, bit_length: int = 8, quant_axis: Literal[0, 1] = 0, round_type: Rounding = 1
) -> tuple[Ragged | Array, Array]:
    scale = _abs_max(x, quant_axis)
    return _quantize(x, scale, bit_length, round_type, quant_axis, restore=True), scale


@op(
    "fake_quantize_range_abs_max",
    inputs="X InScale Iter? @Previous?",
    outputs="Out OutScale OutScales",
    lod="Out",
    statistics="InScale",
    calibrated=True,
    reads_output="OutScales",
)
def fake_quantize_range_abs_max(
    x: Ragged | Array,
    scale: Array,
    step: Array | None = None,
    window: Array | None = None,
    *,
    window_size: int = 10000,
    bit_length: int = 8,
    round_type: Rounding = 1,
    is_test: bool = False,
) -> tuple[Ragged | Array, Array, Array | None]:
    """The scale is the largest magnitude of the last `window_size` steps."""
    if not is_test:
        if step is None:
            raise ValueError("Iter is needed, unless is_test is set")
        step, current = step.reshape(()), _abs_max(x)
        window = jnp.zeros(window_size, scale.dtype) if window is None else jnp.asarray(window)
        expired = jnp.abs(window[step % window_size] - scale) < 1e-6
        window = window.at[step % window_size].set(current[0])
        largest = jnp.abs(window).max(
            where=jnp.arange(window.size) < jnp.maximum(step, 1), initial=0
        )
        scale = jnp.where(scale < current, current, jnp.where(expired, largest, scale))
    return _quantize(x, scale, bit_length, round_type), scale, window


@moving_average_op("fake_quantize_moving_average_abs_max")
def fake_quantize_moving_average_abs_max(
    x: Ragged | Array,
    scale: Array,
    total: Array | None = None,
    weight: Array | None = None,
    *,
    moving_rate: float = 0.9,
    bit_length: int = 8,
    round_type: Rounding = 1,
    is_test: bool = False,
) -> tuple[Any, ...]:
    scale, *state = _track(x, scale, total, weight, moving_rate, is_test)
    return _quantize(x, scale, bit_length, round_type), scale, *state


@moving_average_op(
    "fake_quantize_dequantize_moving_average_abs_max", layout=POINTWISE, gradient=True
)
def fake_quantize_dequantize_moving_average_abs_max(
    x: Ragged | Array,
    scale: Array,
    total: Array | None = None,
    weight: Array | None = None,
    *,
    moving_rate: float = 0.9,
    bit_length: int = 8,
    round_type: Rounding = 1,
    is_test: bool = False,
) -> tuple[Any, ...]:
    scale, *state = _track(x, scale, total, weight, moving_rate, is_test)
    return _quantize(x, scale, bit_length, round_type, restore=True), scale, *state


@moving_average_op(
    "moving_average_abs_max_scale",
    inputs="X @Previous? InAccum? InState?",
    layout=POINTWISE,
    reads_output="OutScale",
)
def moving_average_abs_max_scale(
    x: Ragged | Array,
    scale: Array | None = None,
    total: Array | None = None,
    weight: Array | None = None,
    *,
    moving_rate: float = 0.9,
    is_test: bool = False,
) -> tuple[Any, ...]:
    return x, *_track(x, scale, total, weight, moving_rate, is_test)


# The second name is Paddle's own spelling.
@op(
    "fake_quantize_dequantize_grad stright_throuth_estimator_grad",
    inputs="Out@GRAD",
    outputs="X@GRAD",
    rows=ROW_WISE,
    ignores="bit_length moving_rate quant_axis round_type window_size",
)
def straight_through_grad(gradient: Array) -> Array:
    return gradient


@op(
    "fake_dequantize_max_abs dequantize_abs_max",
    inputs="X Scale",
    rows=ROW_WISE,
    statistics="Scale",
)
def dequantize_abs_max(x: Array, scale: Array, *, max_range: float) -> Array:
    return _dequantize(x, scale, max_range)


@op("fake_channel_wise_dequantize_max_abs", inputs="X Scales*", lod="Out", statistics="Scales")
def fake_channel_wise_dequantize_max_abs(
    x: Array,
    scales: Sequence[Array],
    *,
    quant_bits: Sequence[int] = (8,),
    quant_axis: Literal[0, 1] = 0,
    x_num_col_dims: int = 1,
) -> Array:
    """Restore weights, or with a second scale the product of weights and activations."""
    if len(scales) not in (1, 2) or len(quant_bits) < len(scales):
        raise ValueError("there must be one or two Scales, each with its quant_bits")
    top = math.prod(map(_top_level, quant_bits[: len(scales)]))
    if len(scales) == 1:
        return _dequantize(x, scales[0], top, quant_axis)
    return _dequantize(x, scales[0] * scales[1].reshape(()), top, x_num_col_dims)


@op("dequantize_log", inputs="X Dict", rows=ROW_WISE)
def dequantize_log(x: Array, table: Array, *, paddle_version: int = FLUID) -> Array:
    """The low seven bits of each byte pick an entry of the table, and the top bit is the sign."""
    entries = x.astype(np.int32) % 128
    check_index(entries, table.size, "entry")
    magnitudes = jnp.take(table, entries, mode="clip")
    if paddle_version < FLUID_1_8_2:  # the table held exponents
        magnitudes = jnp.exp2(magnitudes)
    return jnp.where(x < 0, -magnitudes, magnitudes)


def _unusual_levels(bit_length: int, qmax: int | None = None) -> str | None:
    """Paddle 3 states the top level, and means a float of 8 bits by 448 or 57344."""
    is_usual = qmax is None or qmax == (1 << max(bit_length - 1, 0)) - 1
    return None if is_usual else f"its top level is {qmax}, which is not that of {bit_length} bits"


@op(
    "quantize_linear",
    inputs="X Scale InAccum? InState?",
    outputs="Y OutScale OutAccum OutState",
    lod="Y",
    ignores="ZeroPoint qmin qmax",
    supports=_unusual_levels,
    limits="Symmetric only: as in Paddle, ZeroPoint has no effect.",
    statistics="Scale ZeroPoint InAccum InState",
    calibrated=True,
)
def quantize_linear(
    x: Ragged | Array,
    scale: Array,
    total: Array | None = None,
    weight: Array | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    round_type: Rounding = 0,
    moving_rate: float = 0.9,
    is_test: bool = True,
    only_observer: bool = False,
) -> tuple[Any, ...]:
    axis = None if quant_axis < 0 else quant_axis
    if axis is None:
        scale, total, weight = _track(x, scale, total, weight, moving_rate, is_test)
    elif not is_test:
        scale = _abs_max(x, axis)
    observes = only_observer and is_test
    y = x if observes else _quantize(x, scale, bit_length, round_type, axis)
    return y, scale, total, weight


@op(
    "dequantize_linear",
    inputs="X Scale",
    outputs="Y",
    lod="Y",
    ignores="ZeroPoint InAccum InState round_type moving_rate qmin qmax",
    supports=_unusual_levels,
    limits="Symmetric only: as in Paddle, ZeroPoint has no effect.",
    statistics="Scale ZeroPoint InAccum InState",
)
def dequantize_linear(
    x: Array, scale: Array, *, quant_axis: int = 0, bit_length: int = 8, only_observer: bool = False
) -> Array:
    if only_observer:
        return x
    return _dequantize(x, scale, _top_level(bit_length), None if quant_axis < 0 else quant_axis)
