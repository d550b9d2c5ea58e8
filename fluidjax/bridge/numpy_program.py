"""Running ops in NumPy, one after another: the tier that needs no compiler."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from fluidjax.bridge.gradients import Position
from fluidjax.bridge.interpreter import Context, Environment, positions
from fluidjax.bridge.op_kernels import Backward, NumpyOp, read_only
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.program import GRAD
from fluidjax.numpy_tier.eager import to_numpy
from fluidjax.numpy_tier.rules.indexing import lender
from fluidjax.numpy_tier.rules.table import frozen
from fluidjax.ops.registry import traits_of

# Given a variable and the flat positions about to change, its array for writing, if it may be.
Lend: TypeAlias = Callable[[VarNode, np.ndarray], np.ndarray | None]

_UNPROFILED = contextlib.nullcontext()


class Work(NamedTuple):
    """What a run has done: its ops, and the elements made by products and by the others."""

    ops: int
    elements: int
    products: int


@dataclasses.dataclass
class _Step:
    """A forward op to run, or without one the pullback of `op` to call."""

    op: OpNode
    reads: list[VarNode]
    writes: dict[Position, VarNode]
    forward: NumpyOp | None = None
    cotangents: Sequence[Position] = ()
    is_last_pullback: bool = False
    frees: list[VarNode] = dataclasses.field(default_factory=list)
    tables: list[VarNode] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def is_product(self) -> bool:
        return traits_of(self.op.type).product is not None

    def annotation(self) -> contextlib.AbstractContextManager[Any]:
        name = self.op.type if self.forward else f"{self.op.type}_grad"
        return jax.profiler.TraceAnnotation(name, fluid_op=self.op.index)


class NumpyProgram:
    """Computes `outputs` from `ops`. A value with a single reader is that op's to overwrite.

    Args:
        replaced: For each input that `run` may borrow for an update in place, its next value.
        finish: What to apply to each output that is an array, as soon as it is made.
    """

    def __init__(
        self,
        ops: Sequence[OpNode],
        outputs: Collection[VarNode],
        context: Context,
        replaced: Mapping[VarNode, VarNode] | None = None,
        finish: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._finishes = dict.fromkeys(outputs, finish) if finish else {}
        self._outputs, self._steps = outputs, _steps(ops, outputs, context)
        self._blocks: dict[tuple[VarNode, ...], NumpyProgram] = {}
        written = {node for step in self._steps for node in step.writes.values()}
        readers = collections.Counter(node for step in self._steps for node in step.reads)
        self._inputs = [node for node in dict.fromkeys([*readers, *outputs]) if node not in written]
        readers.update(set(outputs))
        self._shared = {node for node, count in readers.items() if count > 1}
        last_readers = {node: step for step in self._steps for node in step.reads}
        for node in last_readers.keys() - set(outputs):
            step = last_readers[node]
            step.frees.append(node)
            if (replaced or {}).get(node) in step.writes.values() and step.reads.count(node) == 1:
                step.tables.append(node)

    def run(self, env: Environment, context: Context, lend: Lend | None = None) -> Work:
        """Add the outputs to `env`, writeable if nothing else holds them."""
        if context.run_block is None:
            context = dataclasses.replace(context, run_block=self._run_block)
        local = {node: _borrowed(env.get(node)) for node in self._inputs}
        pullbacks: dict[OpNode, Backward] = {}
        made, shared = [0, 0], self._shared
        is_profiled = jax.profiler.TraceAnnotation.is_enabled()
        with np.errstate(all="ignore"):
            for step in self._steps:
                values = list(map(local.get, step.reads))
                with step.annotation() if is_profiled else _UNPROFILED:
                    if step.forward is None:
                        take = pullbacks.pop if step.is_last_pullback else pullbacks.__getitem__
                        cotangents = dict(zip(step.cotangents, values, strict=True))
                        results, pullback = take(step.op)(cotangents), None
                    elif step.tables and lend and not pullbacks:
                        results, pullback = _lending(step, values, context, lend, env | local)
                    else:
                        results, pullback = step.forward(values, context)
                if pullback:
                    pullbacks[step.op] = pullback
                for node in step.frees:
                    local.pop(node, None)
                for position, node in step.writes.items():
                    value = results.get(position)
                    if type(value) is np.ndarray:
                        if not (step.tables and _is_among(value, values)):
                            made[step.is_product] += value.size
                        value = self._finishes[node](value) if node in self._finishes else value
                        local[node] = frozen(value) if node in shared else value
                    elif value is not None:
                        made[step.is_product] += getattr(getattr(value, "values", None), "size", 0)
                        local[node] = read_only(value)
        env.update((node, local.get(node)) for node in self._outputs)
        return Work(len(self._steps), *made)

    def _run_block(
        self, ops: Sequence[OpNode], targets: Sequence[VarNode], env: Environment, context: Context
    ) -> None:
        if (key := tuple(targets)) not in self._blocks:
            self._blocks[key] = NumpyProgram(ops, targets, context)
        with jax.core.eval_context():
            self._blocks[key].run(env, context)


def _is_among(result: np.ndarray, inputs: Sequence[Any]) -> bool:
    """Whether a table was updated where it lies, which is no work for its other rows."""
    return any(type(x) is np.ndarray and np.may_share_memory(x, result) for x in inputs)


def _borrowed(value: Any) -> Any:
    is_on_device = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    return value if is_on_device else read_only(value)


def _lending(step: _Step, values: list[Any], context: Context, lend: Lend, env: Environment) -> Any:
    """Run an op that may scatter into a table where it lies."""
    tables = {step.reads.index(node): node for node in step.tables}
    for index in tables:
        values[index] = to_numpy(values[index])

    def offer(x: np.ndarray, places: np.ndarray) -> np.ndarray | None:
        node = next((node for index, node in tables.items() if values[index] is x), None)
        others = jax.tree.leaves([value for other, value in env.items() if other.producer])
        seen = any(np.may_share_memory(x, y) for y in others if isinstance(y, np.ndarray))
        return None if node is None or seen else lend(node, places)

    assert step.forward is not None
    token = lender.set(offer)
    try:
        return step.forward(values, context)
    finally:
        lender.reset(token)


def _steps(ops: Sequence[OpNode], outputs: Collection[VarNode], context: Context) -> list[_Step]:
    gradients = collections.defaultdict(list)
    for op in ops:
        if op.forward is not None:
            gradients[op.forward].append(op)
    used = {*outputs, *(node for op in ops for node in op.reads())}
    steps, done = [], set[OpNode]()

    def forward(op: OpNode, reads: list[VarNode], writes: dict[Position, VarNode]) -> None:
        steps.append(_Step(op, reads, writes, NumpyOp(op, writes, gradients.get(op, ()), context)))
        done.add(op)

    for op in ops:
        writes = {position: node for position, node in positions(op.outputs) if node in used}
        if op.forward is None:
            forward(op, list(op.reads()), writes)
            continue
        given = dict(positions(op.inputs))
        if op.forward not in done:  # It ran in another segment, so it runs again.
            forward(
                op.forward, [given[position] for position, _ in positions(op.forward.inputs)], {}
            )
        cotangents = {_primal(p): node for p, node in given.items() if p[0].endswith(GRAD)}
        writes = {_primal(position): node for position, node in writes.items()}
        is_last = op is gradients[op.forward][-1]
        steps.append(
            _Step(op.forward, [*cotangents.values()], writes, None, [*cotangents], is_last)
        )
    return steps


def _primal(position: Position) -> Position:
    return position[0].removesuffix(GRAD), position[1]
