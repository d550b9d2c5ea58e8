"""Which part of a training step an op belongs to."""

import enum
from collections.abc import Mapping
from typing import Any, Protocol


class OpRole(enum.IntFlag):
    """The values of the attribute `op_role`."""

    Forward = 0
    Backward = 1
    Optimize = 2
    RPC = 4
    Dist = 8
    LRSched = 16
    Loss = 256


class Op(Protocol):
    """An `Operator` or an `OpNode`."""

    @property
    def attrs(self) -> Mapping[str, Any]: ...
    @property
    def inputs(self) -> Mapping[str, Any]: ...


def has_role(op: Op, roles: OpRole) -> bool:
    return bool(op.attrs.get("op_role", 0) & roles)


def seeds_loss(op: Op) -> bool:
    """Whether `op` writes the gradient that starts a backward pass."""
    return op.attrs.get("op_role") == OpRole.Backward | OpRole.Loss


def is_optimizer(op: Op) -> bool:
    """Told by its slots, since the earliest programs give their ops no role."""
    return bool(op.inputs.get("Param") and op.inputs.get("Grad"))
