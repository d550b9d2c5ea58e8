"""A computation made ready for one device."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import Context, Environment, definition_of, has_effects, is_random
from fluidjax.bridge.partition import Segment, host_reason
from fluidjax.bridge.random import KeySource
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.graph import free_variables
from fluidjax.ir.passes.fold import fold_constants
from fluidjax.runtime.optimize import optimize
from fluidjax.runtime.options import Options
from fluidjax.runtime.plan import Plan
from fluidjax.runtime.segments import Target


class Runner:
    """Runs a computation repeatedly. What depends on weights alone is redone if they change."""

    def __init__(self, computation: Computation, device: Any, options: Options) -> None:
        self.computation = computation
        state, updates = computation.state, computation.updates
        weights = {node for name, node in state.items() if node.persistable and name not in updates}
        optimize(computation, device.platform, options, weights)
        once, self._folded, ops = fold_constants(
            computation.ops, computation.targets, weights if options.optimize else (), _can_fold
        )
        target = Target(device, options, {*state.values(), *self._folded})
        self._weights = free_variables(once)
        # NumPy finishes this work sooner than XLA would compile it.
        in_numpy = {op: "it runs once" for op in once if definition_of(op).folds}
        self._prologue = Plan(once, self._folded, Target(device, options, ()), on_host=in_numpy)
        self._device = device
        self._remembered: tuple[list[Any], Environment] | None = None
        fetched = set(computation.fetches)
        donated = {
            n: updates[name] for name, n in state.items() if name in updates and n not in fetched
        }
        # XLA takes far longer over a startup program as a whole than over its few kinds of op.
        initialises = updates and not any(any(op.reads()) for op in ops)
        one_by_one = dict.fromkeys(ops if initialises else (), "it runs once")
        self._plan = Plan(ops, computation.targets, target, donated, on_host=one_by_one)
        self.is_random = any(map(is_random, ops))

    @property
    def segments(self) -> list[Segment]:
        return self._plan.segments

    def run(
        self, env: Environment, stream: KeySource, write: Callable[[str, Any], None] | None = None
    ) -> list[Any]:
        """Return the fetches, and `write` each update. If the run fails, no value changes."""
        context = Context(self.computation.graph.paddle_version, stream)
        pending = self.computation.updates

        def overwritten(donated: Mapping[VarNode, VarNode]) -> None:
            nonlocal pending
            assert write is not None
            for old, new in donated.items():
                if env[new] is not None:
                    write(old.name, env[new])
            if len(donated) == len(pending):
                pending = {}

        with jax.enable_x64(True):
            if self._folded:
                env.update(self._constants(env, context))
            self._plan.run(env, context, overwritten)
        fetches = self.computation.fetch(env)
        for name, node in pending.items():
            if write and env.get(node) is not None:
                write(name, env[node])
        return fetches

    def _constants(self, env: Environment, context: Context) -> Environment:
        weights, remembered = [env[node] for node in self._weights], self._remembered
        if remembered is None or not all(map(operator.is_, weights, remembered[0])):
            folded = dict(zip(self._weights, weights, strict=True))
            self._prologue.run(folded, context)
            placed = {node: jax.device_put(folded.pop(node), self._device) for node in self._folded}
            remembered = self._remembered = weights, placed
        return remembered[1]


def _can_fold(op: OpNode) -> bool:
    if op.forward or op.block or has_effects(op) or is_random(op) or host_reason(op):
        return False
    if not any(node.persistable for node in op.reads()):
        return True
    # Integers made from a weight, such as its shape, should stay known while tracing.
    dtypes = (node.variable.numpy_dtype for node in op.writes() if node.variable)
    return all(dtype is None or not np.issubdtype(dtype, np.integer) for dtype in dtypes)
