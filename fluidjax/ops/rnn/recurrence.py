"""A recurrence along ragged sequences, at a cost that follows the real rows.

Each step of one loop advances a fixed number of *lanes*. The rows are dealt out to the lanes end
to end, so the lanes stay full whatever the lengths, and the loop stops when the rows run out.
Nothing is ever padded to the longest sequence.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops.axes import project
from fluidjax.ops.sequence.segments import keep, spread, take
from fluidjax.ops.tuning import TUNED
from fluidjax.values import Ragged
from fluidjax.values.arrays import is_inexact

State: TypeAlias = tuple[Array, ...]
Affine: TypeAlias = Callable[[Array], Array]
# (state, affine maps, this step's rows, shared values) -> the next state
Cell: TypeAlias = Callable[[State, Sequence[Affine], Any, Any], State]

NO_ROW = 2**30
MIN_LANES = 8


class LanePlan(NamedTuple):
    """Which row each lane computes at each step.

    States live in a table: one per row, then one per sequence to start from, then one of zeros.
    """

    steps: Array
    rows: Array  # [at least `steps`, lanes], with NO_ROW for an idle lane
    previous: Array  # for each row, where the state before it is in the table


def recur(
    cell: Cell,
    sequences: Ragged,
    initial: State,
    *,
    affine: Sequence[tuple[Array, Array]] = (),
    rows: Any = (),
    shared: Any = (),
    reverse: bool = False,
) -> State:
    """The state after each row of `sequences`, and zeros for its padding.

    Args:
        cell: Advances a batch of states by one row. It must close over no traced value.
        sequences: Says where the sequences are; its values are not read.
        initial: The states to start from, with one row per sequence.
        affine: Pairs `(addend, weight)`, with a row of `addend` per row. For each the cell gets
            the map `h -> addend + h @ weight`, to call once. The gradient of `weight` is then one
            large product after the loop instead of a small one at each step.
        rows: A pytree of other values with a row per row.
        shared: A pytree of values that every step sees whole.
        reverse: Whether to go through each sequence from its end.
    """
    capacity, real = sequences.capacity, functools.partial(keep, sequences.mask)
    if capacity == 0 or sequences.num_sequences == 0:
        return tuple(jnp.zeros((capacity, *state.shape[1:]), state.dtype) for state in initial)
    addends = tuple(addend for addend, _ in affine)
    weights = tuple(weight for _, weight in affine)
    if jax.export.is_symbolic_dim(sequences.bounds[-1]):
        return _scan_padded(cell, sequences, reverse, initial, addends, weights, rows, shared)
    plan = _plan_lanes(sequences, reverse)
    states = _run(cell, plan, initial, addends, weights, jax.tree.map(real, rows), shared)
    return tuple(real(state) for state in states)


def _scan_padded(
    cell: Cell,
    sequences: Ragged,
    reverse: bool,
    initial: State,
    addends: State,
    weights: State,
    rows: Any,
    shared: Any,
) -> State:
    """For an export whose bound is the longest length: ONNX would copy a table at each step."""

    def step(state: State, now: Any) -> tuple[State, State]:
        maps = [lambda h, a=a, w=w: a + project(h, w) for a, w in zip(now[0], weights, strict=True)]
        state = cell(state, maps, now[1], shared)
        return state, state

    steps, lengths = jnp.arange(sequences.bounds[-1], dtype=np.int32)[:, None], sequences.lengths
    index = sequences.starts + (lengths - 1 - steps if reverse else steps)
    padded = jax.tree.map(lambda x: take(x, index, steps < lengths), (addends, rows))
    _, states = lax.scan(step, initial, padded)
    turn = spread(sequences, lengths) - 1 - sequences.positions if reverse else sequences.positions
    index = turn * sequences.num_sequences + sequences.sequence_ids
    return tuple(take(lax.collapse(state, 0, 2), index, sequences.mask) for state in states)


def _plan_lanes(sequences: Ragged, reverse: bool) -> LanePlan:
    """McNaughton's wrap-around rule, which takes the fewest steps possible.

    Lane k gets the rows from `k * steps` on. A sequence that runs over the end of its lane does
    its first rows at the start of the next one; no sequence is longer than `steps`, so those are
    done by the time the rest begins.
    """
    capacity, bound = sequences.capacity, jax.core.max_dim(sequences.bounds[-1], 1)
    # An accelerator pays for steps, hardly for idle lanes.
    lanes, most_steps = sequences.num_sequences, bound
    if (
        TUNED
        and jax.default_backend() == "cpu"
        and not jax.export.is_symbolic_dim(capacity + bound + lanes)
    ):
        lanes = min(max(-(-capacity // bound), MIN_LANES), lanes)
        most_steps = max(bound, -(-capacity // lanes))
    steps = jnp.maximum(jnp.max(sequences.lengths), (sequences.num_rows + lanes - 1) // lanes)

    start, length = spread(sequences, sequences.starts), spread(sequences, sequences.lengths)
    position = sequences.positions
    wrapped = jnp.maximum(start % jnp.maximum(steps, 1) + length - steps, 0)
    place = (position + wrapped) % jnp.maximum(length, 1)
    order = jnp.where(sequences.mask, start + (length - 1 - place if reverse else place), NO_ROW)
    step = jnp.arange(most_steps, dtype=np.int32)
    slots = step[:, None] + steps * jnp.arange(lanes, dtype=np.int32)

    begins = position == (length - 1 if reverse else 0)
    neighbour = start + position + (1 if reverse else -1)
    previous = jnp.where(begins, capacity + sequences.sequence_ids, neighbour)
    rows = order.at[slots].get(mode="fill", fill_value=NO_ROW)
    return LanePlan(steps, rows, jnp.where(sequences.mask, previous, NO_ROW))


def _read(tables: Any, rows: Array) -> Any:
    """An idle lane reads the last row: zeros, in a table of states."""
    return jax.tree.map(lambda t: t.at[rows].get(mode="clip", wrap_negative_indices=False), tables)


def _write(tables: Any, rows: Array, values: Any) -> Any:
    def write(table: Array, value: Array) -> Array:
        return table.at[rows].set(value, mode="drop", wrap_negative_indices=False)

    return jax.tree.map(write, tables, values)


def _state_table(per_row: Array, per_sequence: Array) -> Array:
    return jnp.concatenate([per_row, per_sequence, jnp.zeros_like(per_sequence[:1])])


def _rows_at(plan: LanePlan, step: Array) -> tuple[Array, Array]:
    """The rows of one step, and where the states before them are."""
    rows = plan.rows[step]
    return rows, plan.previous.at[rows].get(mode="fill", fill_value=NO_ROW)


def _forward(
    cell: Cell,
    plan: LanePlan,
    initial: State,
    addends: State,
    weights: State,
    rows: Any,
    shared: Any,
) -> tuple[State, Any]:
    capacity = plan.previous.shape[0]
    # Masking here, not in the caller, spares the gradient a pass: its padding is zero already.
    addends = tuple(keep(plan.previous != NO_ROW, addend) for addend in addends)

    def step(t: Array, carry: tuple[State, State]) -> tuple[State, State]:
        states, sums = carry
        now, before = _rows_at(plan, t)
        results = list(_read(sums, now))

        def apply(k: int, h: Array) -> Any:
            results[k] += project(h, weights[k])
            return results[k]

        maps = [functools.partial(apply, k) for k in range(len(weights))]
        state = cell(_read(states, before), maps, _read(rows, now), shared)
        return _write(states, now, state), _write(sums, now, tuple(results))

    blank = tuple(_state_table(jnp.zeros((capacity, *s.shape[1:]), s.dtype), s) for s in initial)
    states, sums = lax.fori_loop(0, plan.steps, step, (blank, addends))
    return tuple(s[:capacity] for s in states), (plan, states, sums, weights, rows, shared)


@jax.custom_vjp
def _recall(result: Array, transposed: Array, h: Array) -> Array:
    """An affine map of `h` whose `result` the forward pass has kept."""
    return result


_recall.defvjp(
    lambda result, transposed, h: (result, transposed),
    lambda transposed, grad: (grad, None, project(grad, transposed)),
)


def _backward(cell: Cell, saved: Any, grads: State) -> tuple[Any, ...]:
    plan, states, sums, weights, rows, shared = saved
    capacity = plan.previous.shape[0]
    transposed = [weight.T for weight in weights]

    def replay(state: State, results: State, row: Any, shared: Any) -> State:
        maps = [functools.partial(_recall, *pair) for pair in zip(results, transposed, strict=True)]
        return cell(state, maps, row, shared)

    def step(t: Array, carry: Any) -> Any:
        d_states, d_inputs, d_shared = carry
        now, before = _rows_at(plan, plan.steps - 1 - t)
        results, row = _read((d_inputs[0], rows), now)
        _, pullback = jax.vjp(replay, _read(states, before), results, row, shared)
        d_state, d_results, d_row, d_used = _floats(pullback(_read(d_states, now)))
        return (
            tuple(
                d.at[before].add(new, mode="drop") for d, new in zip(d_states, d_state, strict=True)
            ),
            _write(d_inputs, now, (d_results, d_row)),
            jax.tree.map(jnp.add, d_shared, d_used),
        )

    d_states = tuple(
        _state_table(grad, jnp.zeros_like(state[capacity:-1]))
        for grad, state in zip(grads, states, strict=True)
    )
    # Each row of the sums is read once, and its gradient then takes its place.
    carry = (d_states, (sums, _zeros(_floats(rows))), _zeros(_floats(shared)))
    d_states, (d_sums, d_rows), d_shared = lax.fori_loop(0, plan.steps, step, carry)

    # Run the cell on all rows at once, only to see what each weight was multiplied by.
    d_weights = {}

    def observe(k: int, h: Array) -> Any:
        d_weights[k] = h.T.astype(weights[k].dtype) @ d_sums[k].astype(weights[k].dtype)
        return sums[k]

    if weights:
        maps = [functools.partial(observe, k) for k in range(len(weights))]
        cell(_read(states, plan.previous), maps, rows, shared)
    d_initial = tuple(d[capacity:-1] for d in d_states)
    return None, d_initial, d_sums, tuple(d for _, d in sorted(d_weights.items())), d_rows, d_shared


def _zeros(tree: Any) -> Any:
    return jax.tree.map(jnp.zeros_like, tree)


def _floats(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf if is_inexact(leaf) else None, tree)


# JAX cannot reverse a loop whose number of steps is traced, hence a gradient of our own.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _run(cell: Cell, *operands: Any) -> State:
    return _forward(cell, *operands)[0]


_run.defvjp(_forward, _backward)
