"""Paddle 2's stacks of recurrent layers, whose equations are those of ONNX's LSTM, GRU and RNN.

Fluid's own `lstm` and `gru` clip their gates, which ONNX's cannot do in the same way. They loop.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.checks import check_index
from fluidjax.ops.rnn.stacked import Direction, Mode, directions_of
from fluidjax_converters.onnx_model.graph import is_static
from fluidjax_converters.onnx_model.ops.table import stand_in
from fluidjax_converters.onnx_model.staging import as_size, operator, spec

# For each mode: the operator, the order in which it takes Paddle's gates, and its attributes.
_CELLS: dict[str, tuple[str, Sequence[int], dict[str, Any]]] = {
    "LSTM": ("LSTM", (0, 3, 1, 2), {}),
    "GRU": ("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "RNN_TANH": ("RNN", (0,), {}),
}


def _resized(x: Array, sizes: Sequence[Any]) -> Any:
    """`x`, with its first axes padded or cut to `sizes`."""
    like = spec((*sizes, *x.shape[len(sizes) :]), x.dtype)
    if like.shape == x.shape:
        return x
    margins = [new - old for new, old in zip(like.shape, x.shape, strict=True)]
    return operator("Pad", like, x, (*[0] * x.ndim, *margins))


def _layer(
    x: Array, states: Sequence[Array], ways: Sequence[Direction], lengths: Array | None, mode: Mode
) -> tuple[Array, list[Array]]:
    type, order, attributes = _CELLS[mode]
    gates, width = ways[0].weight_h.shape

    def stacked(parts: Sequence[Any]) -> Array:
        blocks = (
            jnp.split(jnp.zeros(gates, x.dtype) + p if jnp.ndim(p) == 0 else p, len(order))
            for p in parts
        )
        return jnp.stack([jnp.concatenate([block[gate] for gate in order]) for block in blocks])

    weight_x, weight_h, *biases = map(stacked, zip(*ways, strict=True))
    # ONNX Runtime aborts the process on an empty input, so that gets a step and a sequence.
    steps, batch = (n if is_static([n]) and n else as_size(jnp.maximum(n, 1)) for n in x.shape[:2])
    firsts = [_resized(state, (len(ways), batch)) for state in states]
    results = [spec((steps, len(ways), batch, width), x.dtype), *firsts]
    inputs: list[Any] = [_resized(x, (steps, batch)), weight_x, weight_h, jnp.hstack(biases)]
    inputs += [None if lengths is None else _resized(lengths, (batch,)), *firsts]
    direction = "bidirectional" if len(ways) == 2 else "forward"
    y, *last = operator(
        type, results, *inputs, hidden_size=width, direction=direction, **attributes
    )
    # A sequence without a step keeps its first state, where ONNX Runtime gives zeros.
    ran = jnp.asarray(x.shape[0] if lengths is None else lengths[:, None]) > 0
    last = [
        jnp.where(ran, _resized(new, old.shape), old) for new, old in zip(last, states, strict=True)
    ]
    y = _resized(y.swapaxes(1, 2), x.shape[:2])
    return y.reshape(*x.shape[:2], len(ways) * width), last


@stand_in("rnn")
def rnn(
    x: Array,
    initial: Sequence[Array],
    weights: Sequence[Array],
    lengths: Array | None = None,
    *,
    mode: Mode,
    num_layers: int,
    is_bidirec: bool,
    **_: Any,
) -> Any:
    if mode not in _CELLS or x.dtype != np.float32:
        return NotImplemented
    if lengths is not None:
        check_index(lengths, x.shape[0] + 1, "the length")
        lengths = lengths.ravel().astype(np.int32)
    ways, finals = 1 + is_bidirec, []
    directions = directions_of(weights, num_layers * ways)
    for first in range(0, len(directions), ways):
        own = slice(first, first + ways)
        x, last = _layer(x, [state[own] for state in initial], directions[own], lengths, mode)
        finals.append(last)
    return x, [jnp.concatenate(states) for states in zip(*finals, strict=True)]
