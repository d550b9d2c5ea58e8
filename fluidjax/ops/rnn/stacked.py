"""Stacks of recurrent layers over padded, time-major input, with cuDNN's equations."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from fluidjax.ops.axes import project
from fluidjax.ops.registry import op
from fluidjax.ops.rnn.recurrence import Affine, State, recur
from fluidjax.ops.sequence.segments import end_rows, pad, unpad
from fluidjax.ops.specs import OpSignature, OutputSpecs
from fluidjax.ops.traits import Product
from fluidjax.values import Ragged

Mode: TypeAlias = Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"]


class Direction(NamedTuple):
    """The parameters of one direction of one layer."""

    weight_x: Array
    weight_h: Array
    bias_x: Array | float = 0.0
    bias_h: Array | float = 0.0


def _lstm_cell(state: State, affine: Sequence[Affine], *_: Any) -> State:
    h, c = state
    i, f, g, o = jnp.split(affine[0](h), 4, axis=1)
    c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(c), c


def _gru_cell(state: State, affine: Sequence[Affine], x: Array, _: Any) -> State:
    (h,) = state
    x_reset, x_update, x_candidate = jnp.split(x, 3, axis=1)
    h_reset, h_update, h_candidate = jnp.split(affine[0](h), 3, axis=1)
    candidate = jnp.tanh(x_candidate + jax.nn.sigmoid(x_reset + h_reset) * h_candidate)
    return (candidate + jax.nn.sigmoid(x_update + h_update) * (h - candidate),)


def run_direction(x: Ragged, initial: State, p: Direction, mode: Mode, reverse: bool) -> State:
    def plain_cell(state: State, affine: Sequence[Affine], *_: Any) -> State:
        total = affine[0](state[0])
        return (jnp.tanh(total) if mode == "RNN_TANH" else jax.nn.relu(total),)

    projected = project(x.values, p.weight_x.T) + p.bias_x
    if mode == "GRU":
        affine = [(jnp.zeros_like(projected) + p.bias_h, p.weight_h.T)]
        return recur(_gru_cell, x, initial, affine=affine, rows=projected, reverse=reverse)
    cell = _lstm_cell if mode == "LSTM" else plain_cell
    return recur(cell, x, initial, affine=[(projected + p.bias_h, p.weight_h.T)], reverse=reverse)


def directions_of(weights: Sequence[Array], count: int) -> list[Direction]:
    """Group a list that holds two matrices per direction, then perhaps two biases for each."""
    if len(weights) not in (2 * count, 4 * count):
        raise ValueError(f"WeightList must hold {4 * count} tensors, not {len(weights)}")
    matrices, biases = weights[: 2 * count], weights[2 * count :]
    return [Direction(*matrices[k : k + 2], *biases[k : k + 2]) for k in range(0, 2 * count, 2)]


def run_stack(
    run: Callable[..., State],
    x: Array,
    initial: Sequence[Array],
    weights: Sequence[Array],
    lengths: Array | None = None,
    *,
    rng: Array,
    mode: Mode = "RNN_TANH",
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
) -> tuple[Array, list[Array]]:
    ways = 2 if is_bidirec else 1
    directions = directions_of(weights, num_layers * ways)
    shapes = [(len(directions), x.shape[1], directions[0].weight_h.shape[1])]
    shapes *= 2 if mode == "LSTM" else 1
    if (given := [state.shape for state in initial]) != shapes:
        raise ValueError(f"the initial states must have the shapes {shapes}, not {given}")

    rows, finals = unpad(jnp.swapaxes(x, 0, 1), lengths, "SequenceLength"), []
    for layer in range(num_layers):
        if layer and dropout_prob and not is_test:
            key = jax.random.fold_in(rng, layer)
            kept = jax.random.bernoulli(key, 1 - dropout_prob, rows.values.shape)
            scale = 1 / (1 - dropout_prob) if dropout_prob < 1 else 0
            rows = rows.with_values(jnp.where(kept, rows.values * scale, 0))
        outputs = []
        for k in range(layer * ways, (layer + 1) * ways):
            start, reverse = tuple(jnp.asarray(state[k]) for state in initial), k % ways == 1
            states = run(rows, start, directions[k], mode, reverse)
            outputs.append(states[0])
            ends = zip(states, start, strict=True)
            finals.append([end_rows(rows, s, first=reverse, if_empty=s0) for s, s0 in ends])
        rows = rows.with_values(jnp.hstack(outputs))
    out = jnp.swapaxes(pad(rows, x.shape[0]), 0, 1)
    return out, [jnp.stack(states) for states in zip(*finals, strict=True)]


@op(
    "rnn",
    inputs="Input PreState* WeightList* SequenceLength?",
    outputs="Out State*",
    ignores="input_size hidden_size",
    product=Product("WeightList"),
    attributes_of=run_stack,
)
def rnn(
    x: Array,
    initial: Sequence[Array],
    weights: Sequence[Array],
    lengths: Array | None = None,
    **attributes: Any,
) -> tuple[Array, list[Array]]:
    return run_stack(run_direction, x, initial, weights, lengths, **attributes)


def _unpack(flat: Array, input_size: int, width: int, layers: int, ways: int) -> list[Array]:
    """Cut cuDNN's one buffer into the list that `rnn` takes."""
    inputs = [input_size] * ways + [ways * width] * (ways * (layers - 1))
    shapes: list[tuple[int, ...]] = [(4 * width, n) for size in inputs for n in (size, width)]
    shapes += [(4 * width,)] * len(shapes)
    sizes = [math.prod(shape) for shape in shapes]
    if flat.size != sum(sizes):
        raise ValueError(f"W must have {sum(sizes)} elements, not {flat.size}")
    parts = jax.lax.split(jnp.ravel(flat), sizes)
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _stacked_lstm_shape(op: OpSignature) -> OutputSpecs:
    x, width = op["Input"], op.attrs["hidden_size"] * (1 + op.attrs["is_bidirec"])
    return {
        "Out": x.with_shape((*x.shape[:2], width)),
        "last_h": op["InitH"],
        "last_c": op["InitC"],
    }


@op(
    "cudnn_lstm",
    inputs="Input InitH InitC W? WeightList*? SequenceLength?",
    outputs="Out last_h last_c LastH LastC",  # Paddle 2 renamed the last two.
    ignores="Cache max_len input_size",
    product=Product("W WeightList"),
    shape=_stacked_lstm_shape,
)
def cudnn_lstm(
    x: Array,
    h0: Array,
    c0: Array,
    flat: Array | None,
    weights: Sequence[Array] | None = None,
    lengths: Array | None = None,
    *,
    rng: Array,
    hidden_size: int = 100,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
) -> tuple[Array, Array, Array, Array, Array]:
    if not weights:
        if flat is None:
            raise ValueError("either W or WeightList must be given")
        weights = _unpack(flat, x.shape[2], hidden_size, num_layers, 2 if is_bidirec else 1)
    out, (h, c) = rnn(
        x,
        [h0, c0],
        weights,
        lengths,
        rng=rng,
        mode="LSTM",
        num_layers=num_layers,
        is_bidirec=is_bidirec,
        dropout_prob=dropout_prob,
        is_test=is_test,
    )
    return out, h, c, h, c
