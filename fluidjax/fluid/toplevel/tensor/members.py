"""The operators and members that a variable has only in Paddle 2."""

from typing import Any

from fluidjax.fluid import layers
from fluidjax.fluid.framework import Variable
from fluidjax.fluid.layers.builder import frozen
from fluidjax.fluid.toplevel.tensor import indexing, linalg, manipulation, math


def _rank(x: Variable) -> int:
    return len(x.shape)


def _transposed(x: Variable) -> Variable:
    return layers.transpose(x, list(reversed(range(_rank(x)))))


MEMBERS: dict[str, Any] = {
    "__getitem__": indexing.getitem,
    "__setitem__": indexing.setitem,
    "__matmul__": linalg.matmul,
    "__and__": math.bitwise_and,
    "__or__": math.bitwise_or,
    "__xor__": math.bitwise_xor,
    "__invert__": math.bitwise_not,
    "T": property(_transposed),
    "ndim": property(_rank),
    "dim": _rank,
    "ndimension": _rank,
    "size": manipulation.numel,
    "detach": lambda x: frozen(layers.assign(x)),
}
