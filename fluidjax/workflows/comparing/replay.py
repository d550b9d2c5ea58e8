"""Replaying one of Paddle's steps, in two ways.

First each op runs alone on Paddle's inputs, so that rounding cannot add up and blame a later op.
Then the program runs whole, as it would for the script, on the weights that its own steps left.
"""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import Environment, has_effects, is_random
from fluidjax.bridge.numpy_program import NumpyProgram
from fluidjax.bridge.random import KeySource
from fluidjax.errors import FluidError
from fluidjax.formats.kinds import Kind
from fluidjax.ir import Graph, Operator, OpNode, VarNode
from fluidjax.ir.graph import consumers
from fluidjax.ir.program import GRAD
from fluidjax.ir.roles import OpRole
from fluidjax.runtime.executable import Executable
from fluidjax.runtime.feeds import feed_specs
from fluidjax.runtime.options import Options
from fluidjax.runtime.places import device_of
from fluidjax.runtime.scope import Scope
from fluidjax.values import Ragged
from fluidjax.values.ragged import values_of
from fluidjax.workflows.comparing.recording import Step, counterparts
from fluidjax_converters.comparison import SMALLEST_SCALE, Difference, as_values, compare
from fluidjax_converters.verification import Divergence

# A whole program may differ by this many times what one op may.
_ACCUMULATION = 10


@dataclasses.dataclass(frozen=True)
class Result:
    """A loss or a fetch of the whole program. The values are those of a single number."""

    difference: Difference
    paddle: float | None
    fluidjax: float | None


@dataclasses.dataclass(frozen=True)
class StepComparison:
    """What one step showed.

    Attributes:
        compared: How many ops were compared on Paddle's inputs.
        divergences: Those of them that differ, in order.
        drawn: The types of the random ops, whose results were taken from Paddle.
        unmatched: The ops that the script built here but not in Paddle.
    """

    results: Sequence[Result]
    compared: int
    divergences: Sequence[Divergence]
    drawn: Sequence[str]
    unmatched: Sequence[str]

    @property
    def passed(self) -> bool:
        return not self.divergences and all(result.difference.passed for result in self.results)


def replay(theirs: Step, ours: Step, scope: Scope, tolerance: float) -> StepComparison:
    """Compare Paddle's step with our program for it. `scope` carries our weights on."""
    with contextlib.closing(theirs), jax.enable_x64(True):
        step = _Replay(theirs, ours, tolerance)
        compared, divergences = step.op_by_op()
        drawn = sorted({op.type for op in step.computation.ops if _draws(op) and not op.forward})
        unmatched = [repr(op.source) for op in step.computation.ops if op.index not in step.pairs]
        return StepComparison(step.whole(scope), compared, divergences, drawn, unmatched)


def _draws(op: OpNode) -> bool:
    attrs = (op.forward or op).attrs
    return is_random(op) and attrs.get("use_random", True) and not attrs.get("is_test")


def _is_given(op: OpNode) -> bool:
    """Whether only Paddle can say what the op gives: it draws, reads, or calls the script."""
    return _draws(op) or (has_effects(op.forward or op) and (op.forward or op).block is None)


class _Replay:
    def __init__(self, theirs: Step, ours: Step, tolerance: float) -> None:
        self.theirs, self.tolerance = theirs, tolerance
        # Ops that could do more than compute are never run: their results come from Paddle.
        block = ours.program.trust().global_block()
        readers = {name for name, variable in block.vars.items() if variable.kind == Kind.READER}
        graph = Graph(block)
        graph.ops = [op for op in graph.ops if readers.isdisjoint(n.name for n in op.writes())]
        graph.latest = {name: node for name, node in graph.latest.items() if name not in readers}
        losses = [
            op.output_arg_names[0] for op in block.ops if op.attrs.get("op_role") == OpRole.Loss
        ]
        fetches = list(dict.fromkeys([*losses, *ours.fetches]))
        self.computation = Computation.of_step(graph, theirs.names("feed"), fetches)
        self.pairs = counterparts(ours.program, theirs.program)
        specs = feed_specs(self.computation, strict=False)
        self.feed = {
            name: spec.convert(theirs.value(f"feed/{name}")) for name, spec in specs.items()
        }
        self.keys = {n: key for op in self.computation.ops for n, key in self._keys_of(op).items()}

    def _counterpart(self, op: OpNode) -> Operator:
        return self.theirs.program.global_block().ops[self.pairs[op.index]]

    def _keys_of(self, op: OpNode) -> dict[VarNode, str]:
        """Where Paddle's value of each of the op's results is recorded."""
        if op.source is None or op.index not in self.pairs:
            return {}
        other = self._counterpart(op).outputs
        # By position, unless the name is there: a block lists what it writes in no fixed order.
        keys = {
            name: f"{self.pairs[op.index]}/{name if name in other[slot] else their_name}"
            for slot, names in op.source.outputs.items()
            for name, their_name in zip(names, other.get(slot, ()), strict=False)
        }
        return {
            node: keys[node.name] for node in op.writes() if keys.get(node.name) in self.theirs.lods
        }

    def op_by_op(self) -> tuple[int, list[Divergence]]:
        computation, state = self.computation, set(self.theirs.names("state"))
        env = {
            n: self.theirs.value(f"state/{n.name}")
            for n in computation.state.values()
            if n.name in state
        }
        env |= {node: self.feed[name] for name, node in computation.feeds.items()}
        readers, targets = consumers(computation.ops), set(computation.targets)
        compared, divergences = 0, []
        for op in computation.ops:
            used = [node for node in op.writes() if node in readers or node in targets]
            expected = {
                node: self.theirs.value(self.keys[node]) for node in used if node in self.keys
            }
            if _is_given(op) and (len(expected) == len(used) or not _draws(op)):
                env |= expected
            else:
                differences = self._run_alone(op, used, expected, env)
                compared += bool(differences)
                if wrong := [each for each in differences if not each.passed and not _draws(op)]:
                    divergences.append(Divergence(op.index, op.type, repr(op.source), wrong[0]))
            for node in op.reads():
                if readers[node][-1] is op:
                    env.pop(node, None)
        return compared, divergences

    def _run_alone(
        self, op: OpNode, used: Sequence[VarNode], expected: Environment, env: Environment
    ) -> list[Difference]:
        """Compare the op's results, and leave Paddle's in `env`."""
        context = self.computation.context(KeySource.of(0))
        try:
            NumpyProgram([op], used, context).run(env, context)
        except FluidError as error:
            env |= expected
            return [Difference(node.name, np.inf, False, str(error)) for node in used[:1]]
        differences = []
        for node, value in expected.items():
            if (ours := env[node]) is not None:
                scale = _smallest_scale(op, values_of(value).size, env)
                differences.append(_difference(node.name, ours, value, self.tolerance, scale))
            env[node] = value if ours is None or differences[-1].mismatch else _like(ours, value)
        return differences

    def whole(self, scope: Scope) -> list[Result]:
        for name in self.theirs.given:
            scope.write(name, self.theirs.value(f"state/{name}"))
        computation, feed = self._with_given_values()
        executable = Executable(computation, device_of("cpu"), Options.resolve())
        results = []
        for node, ours in zip(computation.fetches, executable.run(scope, feed), strict=True):
            if node in self.keys:
                theirs = self.theirs.value(self.keys[node])
                difference = _difference(node.name, ours, theirs, _ACCUMULATION * self.tolerance)
                results.append(Result(difference, _number(theirs), _number(ours)))
        return results

    def _with_given_values(self) -> tuple[Computation, dict[str, Any]]:
        """The computation, changed to be fed what Paddle drew and read."""
        computation = self.computation
        used = {*computation.targets, *consumers(computation.ops)}
        given: Environment = {}
        factors: dict[OpNode, VarNode] = {}
        ops = []
        for op in computation.ops:
            forward, results = op.forward or op, [node for node in op.writes() if node in used]
            if _draws(op) and (factor := self._dropout_factor(forward)) is not None:
                given[factors.setdefault(forward, VarNode("factor"))] = factor
                x = op.inputs[f"Out{GRAD}" if op.forward else "X"]
                inputs = {"X": x, "Y": [factors[forward]]}
                ops.append(OpNode("elementwise_mul", inputs, {"Out": [*results[:1]]}))  # type: ignore[arg-type]
            elif _is_given(op) and (set(results) <= self.keys.keys() or not _draws(op)):
                for node in filter(self.keys.__contains__, results):
                    given[node], node.producer = self.theirs.value(self.keys[node]), None
            else:
                ops.append(op)
        computation.graph.ops = ops
        feeds = {f"@given_{number}": node for number, node in enumerate(given)}
        feed = self.feed | {name: given[node] for name, node in feeds.items()}
        return dataclasses.replace(computation, feeds={**computation.feeds, **feeds}), feed

    def _dropout_factor(self, op: OpNode) -> Any:
        """What Paddle multiplied by, so that our own values and gradients pass through its mask."""
        written = {
            slot: self.keys.get(nodes[0])
            for slot, nodes in op.outputs.items()
            if nodes and nodes[0]
        }
        if op.type != "dropout" or not (written.get("Mask") and written.get("Out")):
            return None
        mask, out = (self.theirs.value(str(written[slot])) for slot in ("Mask", "Out"))
        upscales = op.attrs.get("dropout_implementation") == "upscale_in_train"
        kept = 1 - op.attrs["dropout_prob"] if upscales else 1
        return _like(out, (values_of(mask) / (kept or 1)).astype(values_of(out).dtype))


def _like(ours: Any, theirs: Any) -> Any:
    """Paddle's numbers in our form, since kernels leave LoDs where nothing reads them."""
    array = values_of(theirs)
    if not array.size:  # Fluid gives every empty tensor one shape.
        return ours
    if isinstance(ours, Ragged):
        return jax.device_get(ours).trimmed().with_values(array.astype(ours.values.dtype))
    return array.astype(ours.dtype) if isinstance(ours, np.ndarray) else ours


def _difference(
    name: str, ours: Any, theirs: Any, tolerance: float, scale: float = SMALLEST_SCALE
) -> Difference:
    got, expected = as_values([ours, theirs])
    if len(got) == len(expected) == 1:
        if not got[0][0].size and not expected[0][0].size:
            return Difference(name, 0.0, True)
        if not (got[0][1] and expected[0][1]):
            got, expected = [(got[0][0], [])], [(expected[0][0], [])]
    return compare(name, got, expected, tolerance, scale)


def _smallest_scale(op: OpNode, size: int, env: Mapping[VarNode, Any]) -> float:
    """A gradient may be tiny, or a sum that cancels, so it is judged by its terms."""
    read = (values_of(env[node]) for node in op.reads() if GRAD in node.name and node in env)
    if not (terms := [x for x in read if isinstance(x, np.ndarray) and x.size]):
        return SMALLEST_SCALE
    if op.forward is None:
        return min(max(float(abs(x).max()) for x in terms), SMALLEST_SCALE)
    # The rounding error of a sum grows as the root of its length.
    return max(float(abs(x).max()) * math.sqrt(max(x.size / max(size, 1), 1)) for x in terms)


def _number(value: Any) -> float | None:
    (arrays,) = as_values([value])
    return float(arrays[0][0].item()) if len(arrays) == 1 and arrays[0][0].size == 1 else None
