"""`while` as an XLA loop."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops import checks
from fluidjax.ops.blocks import NeedsKnownValues, SubBlock
from fluidjax.ops.control.trips import TripCount, count_trips
from fluidjax.ops.control.windows import Window, find_windows
from fluidjax.ops.registry import op
from fluidjax.values.arrays import form_of, is_traced
from fluidjax.values.ragged import values_of
from fluidjax.values.tagged import untag
from fluidjax.values.tensor_array import Irregular, ListArray, StackedArray

Named: TypeAlias = dict[str, Any]
# The values that change, the status of the checks, and the iteration.
Carry: TypeAlias = tuple[Named, checks.Status, Array]

# A loop whose values change shape is unrolled this far. A longer one goes to the host.
_MOST_UNROLLED = 256
# Room for any index, while only shapes are being computed.
_AMPLE = 1 << 20


@op("while", inputs="Condition @Reads*?", outputs="@Writes*", ignores="X")
def while_(condition: Any, captured: Any, *, sub_block: SubBlock) -> Named:
    """Run the block while its condition holds: in one `scan` if the iterations can be counted."""
    (name,) = sub_block.slots["Condition"]
    values = {name: condition, **captured}
    values |= {array: ListArray() for array in sub_block.arrays if values.get(array) is None}
    if sub_block.on_host or not (is_traced(condition) or _holds(condition)):
        return _python_loop(name, values, sub_block)
    grows = any(array in sub_block.writes for array in sub_block.arrays)
    needs_count = grows or sub_block.differentiated
    trips = count_trips(name, values, sub_block, max_iterations=100_000 if needs_count else 1_000)
    if trips is None and needs_count:
        raise _needs_count(name, values, sub_block)
    try:
        return _xla_loop(name, values, sub_block, trips)
    except Irregular:
        if trips is None:
            raise _needs_count(name, values, sub_block) from None
        if not trips.exact or trips.count > _MOST_UNROLLED:
            raise
    return _python_loop(name, values, sub_block)


def _holds(condition: Any) -> Any:
    return values_of(untag(condition)).reshape(())


def _needs_count(name: str, values: Named, block: SubBlock) -> NeedsKnownValues:
    deciding = {key: values.get(key) for key in (name, *block.reads([name]))}
    unknown = {key: value for key, value in deciding.items() if is_traced(value)}
    counted = all(
        isinstance(value, Array)
        and value.size == 1
        and not jnp.issubdtype(value.dtype, jnp.inexact)
        for value in unknown.values()
    )
    return NeedsKnownValues(
        list(unknown) if counted else [], "its number of iterations depends on values"
    )


def _python_loop(name: str, values: Named, block: SubBlock) -> Named:
    iteration = 0
    while _holds(values[name]):
        values = values | block.run(values, block.writes, iteration)
        iteration += 1
    return values


def _xla_loop(name: str, values: Named, block: SubBlock, trips: TripCount | None) -> Named:
    values, lengths = _prepare(values, block, trips)

    def body(carry: Carry) -> Carry:
        state, status, iteration = carry
        with checks.collect() as collector:
            checks.report(status)
            new = state | block.run(values | state, block.writes, iteration)
        return _like(new, state), collector.result(), iteration

    def running(carry: Carry) -> Any:
        # After a failed check the values are garbage, and the loop might never end.
        return _holds(carry[0][name]) & (carry[1][0] == 0)

    state: Named = {key: values[key] for key in (*block.writes, name)}
    if trips is None:
        start = jax.tree.map(jnp.asarray, state), checks.passed(), jnp.uint32(0)
        end: Carry = lax.while_loop(running, lambda c: (*body(c)[:2], c[2] + 1), start)
        checks.report(end[1])
        return end[0]

    windows = find_windows(values, block, trips)
    state |= {key: values[key] for key in windows}
    if trips.exact:
        state = _scan(body, state, windows, trips.count) | trips.final
        return state | {
            key: dataclasses.replace(state[key], length=n) for key, n in lengths.items()
        }

    # Without the checkpoint, the branch's gradient would copy the weights at each iteration.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def unless_done(carry: Carry) -> Carry:
        return lax.cond(running(carry), body, lambda carry: carry, carry)  # type: ignore[no-any-return]

    state = _scan(unless_done, state, windows, trips.count)
    checks.check(~_holds(state[name]), "the loop outlasted the longest sequence")
    return state


def _scan(
    body: Callable[[Carry], Carry], state: Named, windows: dict[str, Window], iterations: int
) -> Named:
    def step(carry: Any, xs: Any) -> tuple[Any, Named]:
        (state, status), (iteration, incoming), outgoing = carry, xs, {}
        opened = {key: w.open(state[key], incoming[key], iteration) for key, w in windows.items()}
        state, status, _ = body((state | opened, status, iteration))
        for key, window in windows.items():
            state[key], outgoing[key] = window.close(state[key])
        return (state, status), outgoing

    first, incoming = dict(state), {}
    for key, window in windows.items():
        first[key], incoming[key] = window.split(state[key], iterations)
    carry = jax.tree.map(jnp.asarray, first), checks.passed()
    (last, status), outgoing = lax.scan(
        step, carry, (jnp.arange(iterations, dtype=np.uint32), incoming)
    )
    checks.report(status)
    joined = {key: w.join(state[key], outgoing[key], last[key]) for key, w in windows.items()}
    return {**last, **joined}


def _prepare(values: Named, block: SubBlock, trips: TripCount | None) -> tuple[Named, Named]:
    """Give the values the form that they keep throughout the loop, found by tracing shapes alone.

    Also returns the final length of each tensor array for which it is known.
    """
    values = {key: untag(x) if key in block.writes else x for key, x in values.items()}
    arrays = {key: values[key] for key in block.arrays}
    values |= {key: array.stacked(max(array.capacity, 1)) for key, array in arrays.items()}
    grown = [key for key in arrays if key in block.writes]
    read = set(block.reads(block.writes))
    lengths: Named = {}

    def last_turn(values: Named) -> Named:
        roomy = {key: values[key].stacked(_AMPLE).watched() for key in grown}
        with checks.collect(shape_only=True):
            new = block.run(values | roomy | (trips.last if trips else {}), block.writes, 0)
        for key in grown:
            new[key] = dataclasses.replace(new[key].stacked(1), origin=None, accesses=None)
            if not is_traced(new[key].length):
                lengths[key] = new[key].length
        return {key: untag(value) for key, value in new.items()}

    for _ in range(3):
        known = {key: x for key, x in values.items() if key not in block.writes or key in grown}
        carried = {key: values[key] for key in block.writes if key not in grown}
        after = jax.eval_shape(lambda state, known=known: last_turn(known | state), carried)
        after = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), after)
        fitted = {key: _fitted(values[key], after[key], key, key in read) for key in block.writes}
        settled = all(form_of(fitted[key]) == form_of(values[key]) for key in fitted.keys() & read)
        values |= fitted
        if settled:
            break
    for key in grown:
        assert trips is not None
        at_most = int(lengths[key]) if key in lengths else arrays[key].capacity + trips.count + 1
        values[key] = values[key].stacked(max(at_most, arrays[key].capacity, 1))
    return values, lengths


def _fitted(before: Any, after: Any, name: str, is_read: bool) -> Any:
    """`before`, in the form that the block leaves it in."""
    if isinstance(before, StackedArray):
        return before if after.stack is None else before.making_room_for(after.read(0))
    if form_of(before) == form_of(after):
        return before
    if isinstance(after, Array) and getattr(before, "size", None) == after.size == 1:
        return before.reshape(after.shape).astype(after.dtype) if is_read else after
    if is_read:
        raise Irregular(f"{name!r} changes shape from one iteration to the next")
    return after


def _like(new: Named, old: Named) -> Named:
    new = {key: jax.tree.map(jnp.asarray, untag(value)) for key, value in new.items()}
    for key, value in new.items():
        if form_of(value) != form_of(old[key]):
            raise Irregular(f"{key!r} changes shape from one iteration to the next")
    return new
