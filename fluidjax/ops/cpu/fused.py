"""A convolution or a product with all that follows it, as one kernel on packed weights."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.native import layers, machine, windows, winograd
from fluidjax.native.contraction import Window
from fluidjax.native.epilogue import Epilogue
from fluidjax.ops.axes import as_matrix, broadcast_at
from fluidjax.ops.registry import op
from fluidjax.ops.rows import RowWise
from fluidjax.ops.traits import Product
from fluidjax.ops.windows import PaddingAlgorithm, dilated, require_fit, resolve_padding

# With fewer vectors of channels, Winograd's transforms cost more than they save.
_FEWEST_VECTORS = 3
_DEPTHWISE, _WINOGRAD = 3, 4  # the ranks of their packed weights


@op("pack_weights", inputs="Weights Operands*?", outputs="Packed Bias", internal=True)
def pack_weights(
    weights: Array,
    operands: list[Array],
    *,
    steps: str = "",
    order: Sequence[int] = (0, 1),
    groups: int = 1,
    most_for_winograd: int = 0,
) -> tuple[Array, Array]:
    """Weights and a bias that also do some arithmetic on each channel of the result.

    Args:
        steps: One of `*`, `/`, `+` and `-` for each operand.
        order: The transposition that makes the weights [*window, input, output].
        most_for_winograd: The largest product of the channel counts for which Winograd pays.
    """
    weights = weights.transpose(order)
    *taps, inputs, outputs = weights.shape
    if outputs % groups:
        raise ValueError(f"{outputs} filters do not divide into {groups} groups")
    gain, bias = jnp.ones(outputs, weights.dtype), jnp.zeros(outputs, weights.dtype)
    for step, operand in zip(steps, map(jnp.ravel, operands), strict=True):
        if operand.size not in (1, outputs):
            raise ValueError(f"{operand.size} values cannot be applied to {outputs} channels")
        operand = {"/": jnp.reciprocal, "-": jnp.negative}.get(step, jnp.positive)(operand)
        gain, bias = (gain * operand, bias * operand) if step in "*/" else (gain, bias + operand)
    if set(steps) & set("*/"):
        weights *= gain
    if taps and inputs == 1 and outputs == groups and taps[1] <= windows.WIDEST:
        return weights.reshape(*taps, outputs), bias
    is_wide = min(inputs, outputs) >= _FEWEST_VECTORS * machine.lanes()
    if is_wide and inputs * outputs <= most_for_winograd and taps == [3, 3] and groups == 1:
        transform = winograd.transforms()[1]
        both_axes = np.kron(transform, transform).astype(weights.dtype)
        return layers.pack(jnp.tensordot(both_axes, weights.reshape(9, inputs, outputs), 1)), bias
    grouped = weights.reshape(*taps, inputs, groups, outputs // groups)
    return layers.pack(jnp.moveaxis(grouped, -2, 0)), bias


fused_op = functools.partial(
    op,
    inputs="Input Packed Bias Residual?",
    rows=RowWise("Input Residual", broadcast=True),
    product=Product("Input Packed"),
    internal=True,
)


@fused_op("fused_layer")
@fused_op("fused_layer_added", lod={"Out": "Residual"})
def fused_layer(
    x: Array,
    packed: Array,
    bias: Array,
    residual: Array | None = None,
    *,
    x_num_col_dims: int = -1,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Sequence[int] = (),
    bounds: Sequence[float] = (-math.inf, math.inf),
    activation: str = "",
    numbers: Sequence[float] = (),
) -> Array:
    """A convolution of NHWC images or, with no `strides`, a product."""
    epilogue = Epilogue(1, residual is not None, bounds[0], bounds[1])
    epilogue = epilogue.activated(activation, *numbers) if activation else epilogue
    if strides:
        kind, window = _convolution(x, packed, strides, paddings, padding_algorithm, dilations)
        shape = inner = (x.shape[0], *window.positions(x.shape[1:3]), bias.size)
    else:
        kind, window = layers.Dense, Window((), (), (), ())
        shape, x = (*x.shape[:x_num_col_dims], bias.size), as_matrix(x, x_num_col_dims % x.ndim)
        if x.shape[1] != packed.shape[2]:
            raise ValueError(f"rows of {x.shape[1]} cannot meet a matrix of {packed.shape[2]} rows")
        inner = x.shape[0], bias.size

    def run(x: Array, epilogue: Epilogue, *more: Array) -> Array:
        (y,) = kind(*window[1:], epilogue).bind([inner], x, packed, bias, *more)
        return y.reshape(shape)  # type: ignore[no-any-return]

    if residual is None:
        return run(x, epilogue)
    if residual.shape == shape:
        return run(x, epilogue, residual)
    y = jnp.add(*broadcast_at(run(x, Epilogue(1)), residual, -1))
    return _finished(y, epilogue._replace(has_residual=0))


def _finished(y: Array, epilogue: Epilogue) -> Array:
    """The epilogue alone, as a depthwise filter of one tap."""
    kernel = layers.Depthwise((1, 1), (1, 1), ((0, 0), (0, 0)), epilogue)
    image, ones = y.reshape(1, -1, 1, y.shape[-1]), jnp.ones((1, 1, y.shape[-1]), y.dtype)
    return kernel.bind([image.shape], image, ones, 0 * ones)[0].reshape(y.shape)  # type: ignore[no-any-return]


def _convolution(
    x: Array,
    packed: Array,
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: PaddingAlgorithm,
    dilations: Sequence[int],
) -> tuple[type[layers.Layer], Window]:
    kind: type[layers.Layer]
    taps: Any
    if packed.ndim == _DEPTHWISE:
        kind, taps, groups, inputs = layers.Depthwise, packed.shape[:2], packed.shape[2], 1
    elif packed.ndim == _WINOGRAD:
        kind, taps, groups, inputs = layers.Winograd, (3, 3), 1, packed.shape[2]
    else:
        kind, (groups, _, *taps, inputs, _) = layers.Dense, packed.shape
    if x.ndim != 4:
        raise ValueError(f"a convolution needs 4 dimensions here, not {x.ndim}")
    if x.shape[-1] != inputs * groups:
        raise ValueError(
            f"the input has {x.shape[-1]} channels, "
            f"but the filter takes {groups} group(s) of {inputs}"
        )
    padding = resolve_padding(paddings, algorithm, x.shape[1:3], taps, strides)
    dilations = (1, 1) if algorithm == "SAME" else dilations
    require_fit(x.shape[1:3], dilated(taps, dilations), padding)
    return kind, Window(tuple(taps), tuple(strides), tuple(dilations), tuple(padding))
