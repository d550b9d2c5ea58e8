"""Eager ops as plain JAX, for the caller's own `jit` and `grad`."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.cuts import Cut
from fluidjax.bridge.interpreter import Context
from fluidjax.bridge.x64 import unshared
from fluidjax.errors import UnsupportedError
from fluidjax.runtime.eager.ops import EagerOp
from fluidjax.runtime.eager.values import NOTHING, Tensor, Value
from fluidjax.values.arrays import is_traced


class PureTape:
    """Stands in for a `Tape`, and leaves the recording to JAX.

    Attributes:
        overwritten: The tensors that have been written to, each with the value that it had.
    """

    def __init__(self, key: jax.Array | None) -> None:
        self._key = key
        self.overwritten: dict[Tensor, Value] = {}

    def write(self, tensor: Tensor, value: Value) -> None:
        if tensor.current is not NOTHING:
            self.overwritten.setdefault(tensor, tensor.current)
        tensor.current = value

    def restore(self) -> None:
        """Leave no tracer in a tensor that outlives the function."""
        for tensor, value in self.overwritten.items():
            tensor.current = value

    def apply(self, op: EagerOp, arguments: Sequence[Tensor], record: bool, seed: int = 0) -> None:
        data = [data_of(arguments[index], record) for index in op.reads]
        if op.draws:
            data.append(self._seeds(seed))
        try:
            results = op.evaluate(data, Context(on_host=not is_traced(data)))
        except Cut as cut:
            raise UnsupportedError(f"{op.node.type} cannot be traced: {cut.reason}") from None
        for index, result in zip(op.writes, results, strict=True):
            if result is not None:
                self.write(arguments[index], Value.of(result))

    def _seeds(self, seed: int) -> Any:
        self._key, key = jax.random.split(jax.random.key(seed) if self._key is None else self._key)
        return jax.random.bits(key, (2,), np.uint32)


def data_of(tensor: Tensor, record: bool = True) -> Any:
    tensor.current.settle()
    data = unshared(tensor.current.data)
    stops = not record or (tensor.stops and tensor.chose)
    return jax.lax.stop_gradient(data) if stops and is_traced(data) else data
