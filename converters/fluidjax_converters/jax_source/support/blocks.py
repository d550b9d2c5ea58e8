"""Local functions as the sub-blocks of control-flow ops."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fluidjax.ops.blocks import SubBlock
from fluidjax_converters.jax_source.support.stages import OP_BY_OP

Body = Callable[..., dict[str, Any]]


def block(
    body: Body,
    *,
    writes: Sequence[str] = (),
    arrays: Sequence[str] = (),
    slots: Mapping[str, Sequence[str]] | None = None,
    counters: Body | None = None,
    countable: bool = True,
    differentiated: bool = False,
) -> SubBlock:
    """A sub-block that takes the values that its parameters name, and returns new ones by name.

    Args:
        counters: The part of a loop's body that decides when it stops. Run on its own, it tells
            the number of iterations, so that the loop can be a `scan`.
        countable: False for a loop that stops when its data says so.
    """

    def parameters(function: Body) -> list[str]:
        return list(inspect.signature(function).parameters)

    def run(values: Mapping[str, Any], wanted: Sequence[str], iteration: Any) -> dict[str, Any]:
        if iteration is None and not countable:
            return dict.fromkeys(wanted)
        function = counters if counters and iteration is None else body
        given = {**values, "iteration": iteration}
        new = function(*map(given.get, parameters(function)))
        new = {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in new.items()}
        return {n: new.get(n, values.get(n) if function is body else None) for n in wanted}

    def reads(wanted: Sequence[str]) -> list[str]:
        return parameters(counters if counters and list(wanted) != list(writes) else body)

    return SubBlock(run, reads, writes, arrays, slots or {}, differentiated, OP_BY_OP.get())
