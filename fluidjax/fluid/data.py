"""`fluid.data`."""

from collections.abc import Sequence
from typing import Any

from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layer_helper import LayerHelper


def data(
    name: str, shape: Sequence[int | None], dtype: Any = "float32", lod_level: int = 0
) -> Variable:
    """A variable to feed, whose shape and dtype are checked. None or -1 is a size that varies."""
    return LayerHelper("data", name=name).create_global_variable(
        name=name,
        shape=[-1 if size is None else size for size in shape],
        dtype=dtype,
        lod_level=lod_level,
        stop_gradient=True,
        is_data=True,
        need_check_feed=True,
    )
