"""Where a trace has to stop, because an op needs values that only a run can give."""

from collections.abc import Sequence

import jax

from fluidjax.errors import UnsupportedError
from fluidjax.ir import OpNode, VarNode

NOT_KNOWN = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class Cut(UnsupportedError):
    """`op` cannot be traced, unless the values `wanted` are known; if none are, not at all.

    The runtime catches this and splits the program. It reaches users only under their own `jit`.
    """

    def __init__(self, op: OpNode, reason: str, wanted: Sequence[VarNode] = ()) -> None:
        super().__init__(
            f"{op} cannot be part of one JAX computation: {reason}. "
            "Run the program outside jit, or stop it at this op's inputs."
        )
        self.op, self.reason, self.wanted = op, reason, wanted
