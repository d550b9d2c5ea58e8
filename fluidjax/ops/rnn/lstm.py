"""Fluid's LSTMs. Each kernel orders the gates in its own way."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops.checks import check_index
from fluidjax.ops.registry import op
from fluidjax.ops.rnn.gates import Activation, activate, initial_state
from fluidjax.ops.rnn.recurrence import Affine, State, recur
from fluidjax.ops.rows import RowWise
from fluidjax.ops.sequence.segments import column, linear, spread, take
from fluidjax.ops.traits import Product
from fluidjax.values import Ragged

NO_CELL_GRADIENT = "As in Fluid, no gradient flows back from the output Cell."


def _split_bias(bias: Array, width: int, use_peepholes: bool) -> tuple[Array, Array | None]:
    """The bias of the four gates, and the weights of the three peepholes that follow it."""
    size = (7 if use_peepholes else 4) * width
    if bias.size != size:
        raise ValueError(f"with {use_peepholes=}, Bias needs {size} elements, not {bias.size}")
    parts = bias.reshape(-1, width)
    return parts[:4].reshape(-1), parts[4:] if use_peepholes else None


def _advance(
    gates: Array,
    c: Array,
    peepholes: Array | None,
    activations: tuple[Activation, Activation, Activation],
    clip: float = 0.0,
) -> tuple[Array, Array]:
    """The next hidden state and cell, from gates in the order candidate, input, forget, output."""
    gate, cell, candidate = activations
    g, i, f, o = jnp.split(gates, 4, axis=1)
    if peepholes is not None:
        i, f = i + c * peepholes[0], f + c * peepholes[1]
    c = activate(candidate, g) * activate(gate, i) + c * activate(gate, f)
    if clip > 0:
        c = jnp.clip(c, -clip, clip)
    if peepholes is not None:
        o += c * peepholes[2]
    return activate(gate, o) * activate(cell, c), c


@op(
    "lstm",
    inputs="Input Weight Bias H0? C0?",
    outputs="Hidden Cell",
    limits=NO_CELL_GRADIENT,
    product=Product("Weight"),
)
def lstm(
    x: Ragged,
    weight: Array,
    bias: Array,
    h0: Ragged | Array | None = None,
    c0: Ragged | Array | None = None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Ragged, Ragged]:
    width = weight.shape[0]
    bias, peepholes = _split_bias(bias, width, use_peepholes)
    activations = gate_activation, cell_activation, candidate_activation

    def cell(state: State, affine: Sequence[Affine], _: Any, peepholes: Array | None) -> State:
        h, c = state
        return _advance(affine[0](h), c, peepholes, activations)

    initial = initial_state(h0, x, width, "H0"), initial_state(c0, x, width, "C0")
    gates = (x.values + bias, weight)
    h, c = recur(cell, x, initial, affine=[gates], shared=peepholes, reverse=is_reverse)
    return x.with_values(h), x.with_values(lax.stop_gradient(c))


@op(
    "lstmp",
    inputs="Input Weight ProjWeight Bias H0? C0?",
    outputs="Projection Cell",
    limits=NO_CELL_GRADIENT,
    product=Product("Weight ProjWeight"),
)
def lstmp(
    x: Ragged,
    weight: Array,
    projection: Array,
    bias: Array,
    h0: Ragged | Array | None = None,
    c0: Ragged | Array | None = None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
    proj_activation: Activation = "tanh",
) -> tuple[Ragged, Ragged]:
    width, projected = projection.shape
    bias, peepholes = _split_bias(bias, width, use_peepholes)
    activations = gate_activation, cell_activation, candidate_activation
    # Fluid reads `proj_activation` only as a switch, and models were trained that way.
    if proj_activation not in ("identity", ""):
        proj_activation = cell_activation

    def cell(state: State, affine: Sequence[Affine], _: Any, peepholes: Array | None) -> State:
        (r, c), (gates, project) = state, affine
        h, c = _advance(gates(r), c, peepholes, activations, cell_clip)
        r = activate(proj_activation, project(h))
        return jnp.clip(r, -proj_clip, proj_clip) if proj_clip > 0 else r, c

    initial = initial_state(h0, x, projected, "H0"), initial_state(c0, x, width, "C0")
    nothing = jnp.zeros((x.capacity, projected), x.values.dtype)
    affine = [(x.values + bias, weight), (nothing, projection)]
    r, c = recur(cell, x, initial, affine=affine, shared=peepholes, reverse=is_reverse)
    return x.with_values(r), x.with_values(lax.stop_gradient(c))


@op("lstm_unit", inputs="X C_prev", outputs="C H", rows=RowWise("X C_prev"), lod="")
def lstm_unit(x: Array, c: Array, *, forget_bias: float = 0.0) -> tuple[Array, Array]:
    i, f, o, g = jnp.split(x, 4, axis=1)
    c = jax.nn.sigmoid(f + forget_bias) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
    return c, jax.nn.sigmoid(o) * jnp.tanh(c)


@op(
    "fusion_lstm",
    inputs="X WeightX WeightH Bias H0? C0?",
    outputs="Hidden Cell",
    ignores="use_seq",
    product=Product("WeightX WeightH"),
    gradient=True,
    attributes_of=lstm,
)
def fusion_lstm(
    x: Ragged,
    weight_x: Array,
    weight_h: Array,
    bias: Array,
    h0: Ragged | Array | None = None,
    c0: Ragged | Array | None = None,
    **attributes: Any,
) -> tuple[Ragged, Ragged]:
    return lstm(x.with_values(linear(x, weight_x)), weight_h, bias, h0, c0, **attributes)


@op(
    "fused_embedding_fc_lstm",
    inputs="Ids Embeddings WeightH Bias H0? C0?",
    outputs="Hidden Cell",
    ignores="use_seq",
    product=Product("WeightH"),
    gradient=True,
    attributes_of=lstm,
)
def fused_embedding_fc_lstm(
    ids: Ragged,
    embeddings: Array,
    weight_h: Array,
    bias: Array,
    h0: Ragged | Array | None = None,
    c0: Ragged | Array | None = None,
    **attributes: Any,
) -> tuple[Ragged, Ragged]:
    """The gates' bias is already in `embeddings`: only the peepholes are read from `bias`."""
    ids = column(ids, "Ids")
    check_index(ids.values, embeddings.shape[0], "the id", unless=~ids.mask)
    x = ids.with_values(take(embeddings, ids.values, ids.mask))
    return lstm(x, weight_h, jnp.ravel(bias).at[: weight_h.shape[1]].set(0), h0, c0, **attributes)


@op(
    "attention_lstm",
    inputs="X C0 H0? AttentionWeight AttentionBias? AttentionScalar? AttentionScalarBias? "
    "LSTMWeight LSTMBias",
    outputs="Hidden Cell",
    product=Product("LSTMWeight"),
    gradient=True,
)
def attention_lstm(
    x: Ragged,
    c0: Ragged | Array,
    h0: Ragged | Array | None,
    attention_weight: Array,
    attention_bias: Array | None,
    scale: Array | None,
    scale_bias: Array | None,
    weight: Array,
    bias: Array,
    *,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
) -> tuple[Ragged, Ragged]:
    """An LSTM whose input at each step is a mean of its whole sequence, weighted by the cell."""
    width, bound = weight.shape[1] // 4, max(x.bounds[-1], 1)
    activations = gate_activation, cell_activation, candidate_activation
    from_x, from_cell = jnp.split(attention_weight, [x.values.shape[1]])
    scores = linear(x, from_x) + (0 if attention_bias is None else attention_bias)

    def cell(state: State, affine: Sequence[Affine], span: State, shared: Any) -> State:
        (h, c), (start, length) = state, span
        values, scores, from_cell, scale, scale_bias = shared
        window = start[:, None] + jnp.arange(bound)
        inside = window < (start + length)[:, None]
        score = jax.nn.relu(take(scores, window, inside) + c @ from_cell)
        if scale is not None:
            score = jax.nn.relu(score * scale + (0 if scale_bias is None else scale_bias))
        attention = jax.nn.softmax(score, where=inside)
        context = jnp.einsum("lt,ltm->lm", attention, take(values, window, inside))
        f, i, o, g = jnp.split(affine[0](jnp.hstack([h, context])), 4, axis=1)
        return _advance(jnp.hstack([g, i, f, o]), c, None, activations)

    h, c = recur(
        cell,
        x,
        (initial_state(h0, x, width, "H0"), initial_state(c0, x, width, "C0")),
        affine=[(jnp.broadcast_to(bias, (x.capacity, 4 * width)), weight)],
        rows=(spread(x, x.starts), spread(x, x.lengths)),
        shared=(x.values, scores[:, 0], from_cell, scale, scale_bias),
    )
    return x.with_values(h), x.with_values(c)
