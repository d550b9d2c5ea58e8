"""Shortcuts for recurrent ops with the usual activations."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.native.layers import pack
from fluidjax.native.recurrent import Gru, Lstm, LstmGradient
from fluidjax.native.viterbi import Viterbi
from fluidjax.ops.cpu.shortcuts import shortcut
from fluidjax.ops.rnn import stacked
from fluidjax.ops.rnn.gates import GATE_LIMIT, initial_state
from fluidjax.ops.rnn.recurrence import State
from fluidjax.ops.sequence.segments import end_rows, keep
from fluidjax.values import Ragged

# A narrower state would leave a vector empty.
_NARROWEST = 16


def _packed(weights: Array) -> Array:
    return pack(weights[None])  # type: ignore[no-any-return]


def _offsets(x: Ragged) -> Array:
    return jnp.asarray(x.offsets[-1], np.int32)


def _suits(x: Ragged, weight: Array, gates: int) -> bool:
    width = weight.shape[0]
    fits = weight.shape[1:] == x.values.shape[1:] == (gates * width,)
    return fits and width >= _NARROWEST and x.capacity > 0 and x.num_sequences > 0


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _lstm(kernel: Lstm, *operands: Any) -> State:
    return _lstm_forward(kernel, *operands)[0]


def _lstm_forward(
    kernel: Lstm, x: Ragged, weight: Array, bias: Array, peepholes: Array, h0: Array, c0: Array
) -> tuple[State, Any]:
    shapes = [*[(x.capacity, weight.shape[0])] * 4, x.values.shape]
    operands = _offsets(x), x.values, _packed(weight), bias, peepholes, h0, c0
    h, c, *rest = kernel.bind(shapes, *operands)
    return (h, c), (x.with_values(c), weight, peepholes, *rest)


def _lstm_backward(kernel: Lstm, saved: Any, cotangents: State) -> tuple[Any, ...]:
    c, weight, peepholes, h_before, c_before, gates = saved
    operands = _offsets(c), *cotangents, _packed(weight.T), peepholes, c.values, c_before, gates
    *before, dx = LstmGradient(**vars(kernel)).bind([*[c.values.shape] * 2, gates.shape], *operands)
    parts = jnp.split(dx, 4, axis=1)
    pairs = zip(kernel.order, (c_before, c_before, c.values), strict=False)
    of_peepholes = jnp.stack([(parts[index] * cell).sum(0) for index, cell in pairs])
    first = (end_rows(c, d, first=not kernel.reverse) for d in before)
    rest = jax.tree.map(lambda x: np.zeros(x.shape, jax.dtypes.float0), c)
    return rest.with_values(dx), h_before.T @ dx, dx.sum(0), of_peepholes, *first


_lstm.defvjp(_lstm_forward, _lstm_backward)


@shortcut("lstm", gradient=True)
def lstm(
    x: Ragged,
    weight: Array,
    bias: Array,
    h0: Any,
    c0: Any,
    *,
    use_peepholes: bool,
    is_reverse: bool,
    **functions: str,
) -> tuple[Ragged, Ragged] | None:
    width, usual = weight.shape[0], {"gate_activation": "sigmoid"}
    if any(name != usual.get(key, "tanh") for key, name in functions.items()):
        return None
    if not _suits(x, weight, 4) or bias.size != (7 if use_peepholes else 4) * width:
        return None
    parts = bias.reshape(4 + 3 * use_peepholes, width)
    bias, peepholes = (
        jnp.split(parts, [4]) if use_peepholes else (parts, jnp.zeros((3, width), bias.dtype))
    )
    first = initial_state(h0, x, width, "H0"), initial_state(c0, x, width, "C0")
    kernel = Lstm(is_reverse, GATE_LIMIT, order=(1, 2, 3, 0))
    h, c = _lstm(kernel, x, weight, bias.ravel(), peepholes, *first)
    return x.with_values(h), x.with_values(jax.lax.stop_gradient(c))


def _gru(kernel: Gru, x: Ragged, gates: Array, candidate: Array, bias: Array, h0: Array) -> Array:
    shapes = [*[(x.capacity, gates.shape[0])] * 2, x.values.shape]
    operands = _offsets(x), x.values, _packed(gates), _packed(candidate), bias, h0
    return kernel.bind(shapes, *operands)[0]  # type: ignore[no-any-return]


@shortcut("gru")
def gru(x: Ragged, weight: Array, bias: Array | None, h0: Any, **attributes: Any) -> Ragged | None:
    width, functions = weight.shape[0], (attributes["activation"], attributes["gate_activation"])
    bias = jnp.zeros(3 * width, weight.dtype) if bias is None else bias
    if functions != ("tanh", "sigmoid") or not _suits(x, weight, 3) or bias.size != 3 * width:
        return None
    gates, candidate = jax.lax.split(weight.ravel(), [2 * width * width, width * width])
    matrices = gates.reshape(width, 2 * width), candidate.reshape(width, width)
    kernel = Gru(
        attributes["is_reverse"], GATE_LIMIT, resets_first=True, keeps=attributes["origin_mode"]
    )
    return x.with_values(_gru(kernel, x, *matrices, bias, initial_state(h0, x, width, "H0")))


def _run_direction(
    x: Ragged, initial: State, p: stacked.Direction, mode: stacked.Mode, reverse: bool
) -> State:
    gates, width = p.weight_h.shape
    if width < _NARROWEST or x.capacity == 0 or gates != {"LSTM": 4, "GRU": 3}.get(mode, 0) * width:
        return stacked.run_direction(x, initial, p, mode, reverse)
    addends = x.with_values(keep(x.mask, x.values) @ p.weight_x.T + p.bias_x)
    bias = jnp.broadcast_to(jnp.asarray(p.bias_h, np.float32), (gates,))
    if mode == "LSTM":
        return _lstm(
            Lstm(reverse), addends, p.weight_h.T, bias, jnp.zeros((3, width), np.float32), *initial
        )
    for_gates, for_candidate = jax.lax.split(p.weight_h.T, [2 * width, width], 1)
    return (
        _gru(Gru(reverse, order=(1, 0, 0, 0)), addends, for_gates, for_candidate, bias, *initial),
    )


@shortcut("rnn")
def rnn(*arguments: Any, **attributes: Any) -> Any:
    return stacked.run_stack(_run_direction, *arguments, **attributes)


@shortcut("crf_decoding")
def crf_decoding(x: Any, transition: Array, label: Any, length: Any) -> Ragged | None:
    if label is not None or length is not None or not (isinstance(x, Ragged) and x.offsets):
        return None
    tags = transition.shape[-1]
    if (x.values.shape[1:], transition.shape) != ((tags,), (tags + 2, tags)) or x.values.size < 2:
        return None
    path, _ = Viterbi().bind([(x.capacity,), x.values.shape], _offsets(x), x.values, transition)
    return x.with_values(jnp.expand_dims(keep(x.mask, path).astype(int), 1))
