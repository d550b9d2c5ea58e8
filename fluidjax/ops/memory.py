"""The ops with which Fluid manages memory, as XLA does by itself, and that of recomputation."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fluidjax.ops.registry import op
from fluidjax.values.arrays import is_inexact, is_traced


@op("delete_var", inputs="X*?", outputs="", limits="A persistable variable keeps its value.")
def delete_var(xs: list[Any]) -> None:
    """A value is freed after its last use anyway."""


@op(
    "coalesce_tensor",
    inputs="Input*",
    outputs="Output* FusedOutput",
    ignores="dtype check_name persist_output",
    assumes={
        "use_align": True,
        "align_size": -1,
        "user_defined_size_of_dtype": -1,
        "concated_shapes": [],
        "concated_ranks": [],
    },
    shares_memory=True,
    limits="A later write to one of its outputs is refused.",
)
def coalesce_tensor(
    xs: Sequence[Array],
    *,
    copy_data: bool = False,
    set_constant: bool = False,
    constant: float = 0.0,
) -> tuple[list[Array], Array]:
    """As on Fluid's CPU, each tensor starts at a multiple of 4,096 bytes."""
    alignment = 4096 // xs[0].dtype.itemsize
    fill = constant if set_constant and not copy_data else 0
    outputs = [x if copy_data else jnp.full_like(x, fill) for x in xs]
    padded = [jnp.pad(x.ravel(), (0, -x.size % alignment), constant_values=fill) for x in outputs]
    return outputs, jnp.concatenate(padded)


@op("wait_for", inputs="X*? After*?", outputs="Out*", folds=True, internal=True)
def wait_for(xs: list[Any], after: list[Any], *, for_xla: bool = True) -> list[Any]:
    """`xs`, in a form that XLA can neither recognise nor compute before `after`.

    `jax.checkpoint` uses `optimization_barrier`, which XLA's CPU compiler removes too early: the
    recomputed values are merged with the first ones, and no memory is saved.
    """
    signs = (
        [y.ravel()[0] for y in jax.tree.leaves(after) if is_inexact(y) and y.size]
        if for_xla
        else []
    )
    if not signs:
        return xs
    never = (signs[0] < 0) & (signs[0] > 0)
    tied: list[Any] = jax.tree.map(
        lambda x: jnp.where(never, 0, x) if is_traced(x) and is_inexact(x) else x, xs
    )
    return tied
