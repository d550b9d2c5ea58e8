"""The layers that take ids without a trailing axis of size 1."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import apply, scalar
from fluidjax.fluid.layers.nn.dense import look_up

__all__ = ["embedding", "one_hot"]


def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """The row of a learnt table for each id, in a new last axis."""
    return look_up("lookup_table_v2", **locals())


def one_hot(input: Variable, depth: int | Variable, allow_out_of_range: bool = False) -> Variable:
    """For each id, `depth` zeros with a one at the id, in a new last axis."""
    size = scalar(depth, "depth", "depth_tensor")
    return apply("one_hot_v2", X=input, allow_out_of_range=allow_out_of_range, **size)
