"""Fluid's GRUs, whose reset gate acts before the candidate's weight."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from fluidjax.ops.axes import project
from fluidjax.ops.registry import op
from fluidjax.ops.rnn.gates import Activation, activate, initial_state
from fluidjax.ops.rnn.recurrence import Affine, State, recur
from fluidjax.ops.rows import RowWise
from fluidjax.ops.sequence.segments import linear
from fluidjax.ops.traits import Product
from fluidjax.values import Ragged


def _affine_parts(x: Array, weight: Array, bias: Array | None) -> list[tuple[Array, Array]]:
    """The addend and weight of the two gates, then of the candidate.

    `weight` has the shape `[width, 3 * width]`, but holds two matrices end to end.
    """
    width = weight.shape[0]
    if weight.shape[1] != 3 * width or x.shape[1:] != (3 * width,):
        raise ValueError(f"the input and Weight must both be {3 * width} wide")
    addends = jnp.split(x if bias is None else x + bias.reshape(-1), [2 * width], axis=1)
    weights = jnp.split(weight.reshape(-1), [2 * width * width])
    return [(a, w.reshape(width, -1)) for a, w in zip(addends, weights, strict=True)]


def _blend(update: Array, h: Array, candidate: Array, origin_mode: bool) -> Array:
    return candidate + update * (h - candidate) if origin_mode else h + update * (candidate - h)


@op("gru", inputs="Input Weight Bias? H0?", outputs="Hidden", product=Product("Weight"))
def gru(
    x: Ragged,
    weight: Array,
    bias: Array | None = None,
    h0: Ragged | Array | None = None,
    *,
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> Ragged:
    def cell(state: State, affine: Sequence[Affine], *_: Any) -> State:
        (h,), (gates, candidate) = state, affine
        update, reset = jnp.split(activate(gate_activation, gates(h)), 2, axis=1)
        return (_blend(update, h, activate(activation, candidate(reset * h)), origin_mode),)

    initial = (initial_state(h0, x, weight.shape[0], "H0"),)
    affine = _affine_parts(x.values, weight, bias)
    (hidden,) = recur(cell, x, initial, affine=affine, reverse=is_reverse)
    return x.with_values(hidden)


@op(
    "fusion_gru",
    inputs="X WeightX WeightH Bias? H0?",
    outputs="Hidden",
    ignores="use_seq",
    product=Product("WeightX WeightH"),
    gradient=True,
    attributes_of=gru,
)
def fusion_gru(
    x: Ragged,
    weight_x: Array,
    weight_h: Array,
    bias: Array | None = None,
    h0: Ragged | Array | None = None,
    **attributes: Any,
) -> Ragged:
    return gru(x.with_values(linear(x, weight_x)), weight_h, bias, h0, **attributes)


@op(
    "gru_unit",
    inputs="Input HiddenPrev Weight Bias?",
    outputs="Gate ResetHiddenPrev Hidden",
    rows=RowWise("Input HiddenPrev"),
    lod="",
    product=Product("Weight"),
)
def gru_unit(
    x: Array,
    h: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    activation: Literal[0, 1, 2, 3] = 2,
    gate_activation: Literal[0, 1, 2, 3] = 1,
    origin_mode: bool = False,
) -> tuple[Array, Array, Array]:
    functions: list[Callable[[Array], Array]] = [jnp.asarray, jax.nn.sigmoid, jnp.tanh, jax.nn.relu]
    (x_gates, w_gates), (x_candidate, w_candidate) = _affine_parts(x, weight, bias)
    update, reset = jnp.split(functions[gate_activation](x_gates + project(h, w_gates)), 2, axis=1)
    candidate = functions[activation](x_candidate + project(reset * h, w_candidate))
    gates = jnp.hstack([update, reset, candidate])
    return gates, reset * h, _blend(update, h, candidate, origin_mode)
