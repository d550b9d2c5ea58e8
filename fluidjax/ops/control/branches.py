"""Conditional blocks, and the ops that choose between their results."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fluidjax.ops import checks
from fluidjax.ops.blocks import SubBlock
from fluidjax.ops.registry import op
from fluidjax.ops.specs import as_declared
from fluidjax.values import Ragged
from fluidjax.values.arrays import form_of, is_inexact, is_traced
from fluidjax.values.ragged import values_of
from fluidjax.values.tagged import untag
from fluidjax.values.tensor_array import Irregular


@op(
    "conditional_block conditional_block_infer",
    inputs="Cond* @Reads*?",
    outputs="@Writes*",
    ignores="Input",
)
def conditional_block(
    conditions: Sequence[Any],
    captured: Any,
    *,
    sub_block: SubBlock,
    is_scalar_condition: bool = False,
) -> dict[str, Any]:
    """Run the block if the condition holds or, for IfElse, if no condition is empty."""
    if is_scalar_condition:
        taken: Any = values_of(untag(conditions[0])).reshape(())
    else:
        filled = [x.num_rows > 0 if isinstance(x, Ragged) else x.size > 0 for x in conditions]
        taken = functools.reduce(operator.and_, filled, True)
    if sub_block.on_host or not is_traced(taken):
        return sub_block.run(captured, sub_block.writes, 0) if taken else dict(captured)

    def run() -> tuple[dict[str, Any], checks.Status]:
        with checks.collect() as collector:
            new = sub_block.run(captured, sub_block.writes, 0)
        return {name: untag(value) for name, value in new.items()}, collector.result()

    def skip() -> tuple[dict[str, Any], checks.Status]:
        kept = {name: untag(captured[name]) for name in shapes if captured[name] is not None}
        if changed := [name for name in kept if form_of(kept[name]) != form_of(shapes[name])]:
            raise Irregular(f"the shape of {changed[0]!r} depends on the condition")
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes) | kept, checks.passed()

    shapes, _ = jax.eval_shape(run)
    written, status = lax.cond(taken, run, skip)
    checks.report(status)
    return written  # type: ignore[no-any-return]


def _branch(mask: Any, branches: int) -> Any:
    branch = untag(mask).reshape(()).astype("int32")
    checks.check_index(branch, branches, "the branch")
    return branch


@op("select_input", inputs="X*? Mask", shape=as_declared)
def select_input(xs: Sequence[Any], mask: Any) -> Any:
    branch, xs = _branch(mask, len(xs)), [untag(x) for x in xs]
    if not is_traced(branch):
        return xs[int(branch)]
    if any(form_of(x) != form_of(xs[0]) for x in xs):
        raise Irregular("its branches differ in shape")
    return jax.tree.map(lambda *leaves: lax.select_n(branch, *leaves), *xs)


@op("select_output", inputs="X Mask", outputs="Out*", shape=as_declared)
def select_output(x: Any, mask: Any, *, num_outputs: int) -> list[Any]:
    """`x` on the chosen branch, and zeros on the others."""
    branch = _branch(mask, num_outputs)

    def on(index: int) -> Any:
        return jax.tree.map(lambda v: jnp.where(branch == index, v, 0) if is_inexact(v) else v, x)

    return [on(index) for index in range(num_outputs)]


@op("assert", inputs="Cond", outputs="", ignores="Data summarize", effects=True)
def assert_(condition: Array) -> None:
    checks.check(condition, "the assertion does not hold")
