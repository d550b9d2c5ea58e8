"""What depends on weights alone, computed once and again whenever one is replaced."""

import dataclasses
import operator
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import Context, Environment, has_effects, is_random
from fluidjax.bridge.numpy_program import NumpyProgram
from fluidjax.bridge.partition import host_reason
from fluidjax.ir import OpNode
from fluidjax.ir.graph import free_variables
from fluidjax.ir.passes.fold import fold_constants
from fluidjax.native.functions import aligned_empty
from fluidjax.runtime.scope import ANYWHERE

# Folding repays itself in about so many runs. After so many that did not, it is given up.
_RUNS_TO_REPAY, _FOLDS_WASTED = 8, 6


@dataclasses.dataclass
class _Folded:
    weights: list[Any]
    values: Environment
    is_placed: bool = False


class Constants:
    """Splits a computation into the ops on `weights` alone, and the rest.

    Attributes:
        nodes: The values that are handed to the rest.
        changing: The weights that are replaced too often, as one network of a GAN is for the other.
    """

    def __init__(self, computation: Computation, weights: Collection[str]) -> None:
        given = {computation.state[name] for name in weights}
        ops, targets = computation.ops, computation.targets
        once, self.nodes, self.rest = fold_constants(ops, targets, given, can_fold(computation))
        self._once, self._weights = once, free_variables(once)
        self._program: NumpyProgram | None = None
        self._last: _Folded | None = None
        self._debt, self.changing = 0, frozenset[str]()

    def bind(
        self, env: Environment, read: Callable[[str, Any], Any], device: Any, context: Context
    ) -> None:
        """Add the constants to `env`, on `device` unless that is `ANYWHERE`."""
        if not self.nodes:
            return
        weights, last = [read(node.name, ANYWHERE) for node in self._weights], self._last
        self._debt = max(self._debt - 1, 0)
        if last is None or not all(map(operator.is_, weights, last.weights)):
            self._debt += _RUNS_TO_REPAY
            if last and self._debt > _FOLDS_WASTED * (_RUNS_TO_REPAY - 1):
                pairs = zip(self._weights, weights, last.weights, strict=True)
                self.changing = frozenset(node.name for node, new, old in pairs if new is not old)
            folded = dict(zip(self._weights, weights, strict=True))
            self._program = self._program or NumpyProgram(
                self._once, self.nodes, context, finish=_packed
            )
            self._program.run(folded, context)
            last = self._last = _Folded(weights, {node: folded[node] for node in self.nodes})
        if device is not ANYWHERE and not last.is_placed:
            for node in self.nodes:
                last.values[node] = jax.device_put(last.values[node], device)
            last.is_placed = True
        env.update(last.values)


def _packed(array: np.ndarray) -> np.ndarray:
    """A transpose is only a view until its elements are moved."""
    if array.flags.c_contiguous and not array.ctypes.data % 64:
        return array
    packed = aligned_empty(array.shape, array.dtype)
    packed[...] = array
    return packed


def can_fold(computation: Computation) -> Callable[[OpNode], bool]:
    # An update is the scope's to overwrite, so it cannot be kept for the next run.
    updating = {node.producer for node in computation.updates.values()}
    return lambda op: op not in updating and _is_repeatable(op)


def _is_repeatable(op: OpNode) -> bool:
    if op.forward or op.block or has_effects(op) or is_random(op) or host_reason(op):
        return False
    if not any(node.persistable for node in op.reads()):
        return True
    # Integers made from a weight, such as its shape, should stay known while tracing.
    dtypes = (node.variable.numpy_dtype for node in op.writes() if node.variable)
    return all(dtype is None or not np.issubdtype(dtype, np.integer) for dtype in dtypes)
