"""StaticRNN's `recurrent` op, as one `scan`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fluidjax.ops import checks
from fluidjax.ops.blocks import SubBlock
from fluidjax.ops.registry import op
from fluidjax.ops.specs import like_x
from fluidjax.values.cotangents import cotangent_like


@op(
    "recurrent",
    inputs="inputs* initial_states* @Reads*?",
    outputs="outputs* @Writes*",
    ignores="parameters has_states is_train",
)
def recurrent(
    inputs: Sequence[Array],
    initial_states: Sequence[Array],
    captured: Any,
    *,
    sub_block: SubBlock,
    ex_states: Sequence[str] = (),
    states: Sequence[str] = (),
    reverse: bool = False,
) -> tuple[list[Array], dict[str, Any]]:
    """StaticRNN: the block runs once for each slice of the inputs along their first axis."""
    outputs = list(sub_block.slots.get("outputs", ()))
    written = {key: captured[key] for key in sub_block.writes if captured[key] is not None}

    def step(carry: Any, slices: Any) -> tuple[Any, list[Array]]:
        (memories, written, status), (iteration, xs) = carry, slices
        given = zip([*sub_block.slots["inputs"], *ex_states], [*xs, *memories], strict=True)
        with checks.collect() as collector:
            checks.report(status)
            new = sub_block.run(
                captured | written | dict(given), [*outputs, *states, *written], iteration
            )
        carry = [new[key] for key in states], {key: new[key] for key in written}, collector.result()
        return carry, [new[key] for key in outputs]

    scan: Callable[..., Any] = _python_scan if sub_block.on_host else lax.scan
    slices = jnp.arange(inputs[0].shape[0], dtype=np.uint32), list(inputs)
    carry = list(initial_states), written, checks.passed()
    (_, written, status), stacked = scan(step, carry, slices, reverse=reverse)
    checks.report(status)
    return stacked, captured | written


def _python_scan(
    step: Callable[..., Any], carry: Any, xs: Any, *, reverse: bool
) -> tuple[Any, Any]:
    iterations = range(len(xs[0]))
    results: dict[int, Any] = {}
    for iteration in reversed(iterations) if reverse else iterations:
        carry, results[iteration] = step(carry, jax.tree.map(lambda x, t=iteration: x[t], xs))
    return carry, jax.tree.map(lambda *ys: jnp.stack(ys), *(results[t] for t in iterations))


@op("rnn_memory_helper", ignores="dtype", shape=like_x)
def rnn_memory_helper(x: Any) -> Any:
    return x


@op("rnn_memory_helper_grad", inputs="X Out@GRAD?", outputs="X@GRAD", ignores="Out dtype")
def rnn_memory_helper_grad(x: Any, gradient: Any = None) -> Any:
    return cotangent_like(gradient, x)
