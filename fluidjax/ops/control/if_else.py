"""IfElse: each entry goes down one of two branches, which hold them as padded rows."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from fluidjax.ops.checks import check
from fluidjax.ops.control.entries import Entries, below_level, num_entries, simplest
from fluidjax.ops.registry import op
from fluidjax.ops.rows import as_ragged
from fluidjax.ops.specs import OpSignature, OutputSpecs
from fluidjax.values import Ragged


def _sides(mask: Ragged | Array) -> tuple[Array, Array]:
    """For each entry, whether it takes the true branch, and whether the false one."""
    mask = as_ragged(mask)
    chosen = mask.values.reshape(mask.capacity).astype(bool)
    return mask.mask & chosen, mask.mask & ~chosen


def _halves_shape(op: OpSignature) -> OutputSpecs:
    return dict.fromkeys(("OutTrue", "OutFalse"), op["X"].with_lod(0))


@op("split_lod_tensor", inputs="X Mask", outputs="OutTrue OutFalse", shape=_halves_shape)
def split_lod_tensor(
    x: Ragged | Array, mask: Ragged | Array, *, level: int = 0
) -> tuple[Ragged, Ragged]:
    x = below_level(as_ragged(x), level)
    have, want = num_entries(x), as_ragged(mask).num_rows
    check(have == want, "the input has {} entries, but the mask has {}", have, want)
    true, false = (
        Entries.of(x).take(jnp.argsort(~side, stable=True), side.sum(dtype=np.int32))
        for side in _sides(mask)
    )
    return true, false


def _merged_shape(op: OpSignature) -> OutputSpecs:
    return {"Out": op["InTrue"].with_lod(0)} if "InTrue" in op else {}


@op(
    "merge_lod_tensor merge_lod_tensor_infer", inputs="InTrue? InFalse? X Mask", shape=_merged_shape
)
def merge_lod_tensor(
    true: Ragged | Array | None,
    false: Ragged | Array | None,
    x: Ragged | Array,
    mask: Ragged | Array,
    *,
    level: int = 0,
) -> Ragged | Array:
    present = true if true is not None else false
    if present is None:
        raise ValueError("neither branch has a value")
    branches = [as_ragged(present if branch is None else branch) for branch in (true, false)]
    sides = _sides(mask)
    for branch, side, given in zip(branches, sides, (true, false), strict=True):
        have, want = 0 if given is None else num_entries(branch), side.sum()
        check(have >= want, "a branch gave {} entries for the {} that took it", have, want)
    index = jnp.where(sides[0], jnp.cumsum(sides[0]), branches[0].sizes[0] + jnp.cumsum(sides[1]))
    both = Entries.of(branches[0]).followed_by(Entries.of(branches[1]))
    merged = both.take(index - 1, mask.num_rows if isinstance(mask, Ragged) else None)
    if not level:
        return simplest(merged)
    x = as_ragged(x)
    offsets, bounds = x.offsets[:level] + merged.offsets, x.bounds[:level] + merged.bounds
    return Ragged(merged.values, offsets, bounds, x.count)
