"""Loops and branches. Their jaxprs arrive as functions, which may overwrite writeable arguments."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fluidjax.numpy_tier.rules.table import Aliasing, Array, frozen, rule

Body: TypeAlias = Callable[..., list[Array]]

# How many iterations loops have made in this thread, from which the runtime estimates work.
iterations = contextvars.ContextVar("iterations", default=0)


@rule("cond", Aliasing.ANY)
def cond(index: Array, *operands: Array, branches: Sequence[Body]) -> list[Array]:
    return branches[max(min(int(index), len(branches) - 1), 0)](*operands)


@rule("while", Aliasing.ANY)
def while_(
    *operands: Array, cond_jaxpr: Body, cond_nconsts: int, body_jaxpr: Body, body_nconsts: int
) -> list[Array]:
    constants = list(map(frozen, operands[: cond_nconsts + body_nconsts]))
    for_cond, for_body = constants[:cond_nconsts], constants[cond_nconsts:]
    carry, count = list(operands[len(constants) :]), 0
    while (running := cond_jaxpr(*for_cond, *carry)[0]).any():
        count += 1
        if running.all():
            carry = body_jaxpr(*for_body, *carry)
            continue
        # Under `vmap`, each member of the batch stops in its own time.
        new = body_jaxpr(*for_body, *map(frozen, carry))
        carry = [np.where(running.T, y.T, x.T).T for y, x in zip(new, carry, strict=True)]
    iterations.set(iterations.get() + count)
    return carry


@rule("scan", Aliasing.ANY)
def scan(
    *operands: Array,
    jaxpr: Body,
    length: int,
    reverse: bool,
    num_consts: int,
    num_carry: int,
    out_types: Sequence[tuple[Sequence[int], Any]],
) -> list[Array]:
    constants = list(map(frozen, operands[:num_consts]))
    carry = list(operands[num_consts : num_consts + num_carry])
    xs = list(map(frozen, operands[num_consts + num_carry :]))
    ys = [np.empty(shape, dtype) for shape, dtype in out_types[num_carry:]]
    for index in reversed(range(length)) if reverse else range(length):
        results = jaxpr(*constants, *carry, *(x[index] for x in xs))
        carry = results[:num_carry]
        for y, result in zip(ys, results[num_carry:], strict=True):
            y[index] = result
    iterations.set(iterations.get() + length)
    return [*carry, *ys]


@rule("debug_callback")
def debug_callback(*operands: Array, callback: Callable[..., Any]) -> list[Array]:
    callback(*map(np.array, operands))
    return []
