"""The ops with which Fluid manages memory. XLA does that by itself."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from fluidjax.ops.registry import op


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
    limits="The outputs are copies, so a later write to one does not show in the other.",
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
