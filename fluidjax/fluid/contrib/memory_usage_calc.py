"""Fluid's estimate of a program's memory."""

import math

from fluidjax.fluid.framework import Program, VarType
from fluidjax.fluid.framework.enums import numpy_dtype


def memory_usage(program: Program, batch_size: int) -> tuple[float, float, str]:
    """The size of all that the ops write, plus 5% and plus 10%, and its unit. XLA needs less."""
    if not isinstance(program, Program):
        raise TypeError(f"memory_usage takes a Program, not a {type(program).__name__}")
    if batch_size <= 0:
        raise ValueError(f"batch_size must be positive, not {batch_size}")
    block = program.global_block()
    written = {name for op in block.ops for name in op.output_arg_names}
    size = sum(
        math.prod(batch_size if n < 0 else n for n in x.shape) * numpy_dtype(x.dtype).itemsize
        for x in block.vars.values()
        if x.name in written and x.type == VarType.LOD_TENSOR
    )
    power = (size > 1024) + (size > 1024**2)
    return size / 1024**power * 1.05, size / 1024**power * 1.1, ("B", "KB", "MB")[power]
