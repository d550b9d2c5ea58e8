"""What depends on weights alone, computed once and again whenever one is replaced."""

import operator
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import Context, Environment, definition_of, has_effects, is_random
from fluidjax.bridge.partition import host_reason
from fluidjax.ir import OpNode
from fluidjax.ir.graph import free_variables
from fluidjax.ir.passes.fold import fold_constants
from fluidjax.runtime.options import Options
from fluidjax.runtime.plan import Plan
from fluidjax.runtime.segments import Backend


class Constants:
    """Splits a computation into the ops on `weights` alone, and the rest.

    Attributes:
        nodes: The values that are handed to the rest.
    """

    def __init__(
        self, computation: Computation, weights: Collection[str], device: Any, options: Options
    ) -> None:
        # An update is the scope's to overwrite, so it cannot be kept for the next run.
        updating = {node.producer for node in computation.updates.values()}
        once, self.nodes, self.rest = fold_constants(
            computation.ops,
            computation.targets,
            {computation.state[name] for name in weights},
            lambda op: op not in updating and _can_fold(op),
        )
        self._weights, self._device = free_variables(once), device
        # NumPy finishes this work sooner than XLA would compile it.
        in_numpy = {op: "it runs once" for op in once if definition_of(op).folds}
        self._plan = Plan(once, self.nodes, Backend(device, options).runnable, on_host=in_numpy)
        self._remembered: tuple[list[Any], Environment] | None = None

    def bind(self, env: Environment, context: Context) -> None:
        """Add the constants to an `env` that has the weights."""
        if not self.nodes:
            return
        weights, remembered = [env[node] for node in self._weights], self._remembered
        if remembered is None or not all(map(operator.is_, weights, remembered[0])):
            folded = dict(zip(self._weights, weights, strict=True))
            self._plan.run(folded, context).throw()
            placed = {node: jax.device_put(folded.pop(node), self._device) for node in self.nodes}
            remembered = self._remembered = weights, placed
        env.update(remembered[1])


def _can_fold(op: OpNode) -> bool:
    if op.forward or op.block or has_effects(op) or is_random(op) or host_reason(op):
        return False
    if not any(node.persistable for node in op.reads()):
        return True
    # Integers made from a weight, such as its shape, should stay known while tracing.
    dtypes = (node.variable.numpy_dtype for node in op.writes() if node.variable)
    return all(dtype is None or not np.issubdtype(dtype, np.integer) for dtype in dtypes)
