"""Replaying one of Paddle's steps, in two ways.

First each op runs alone on Paddle's inputs. Then the program runs whole, as it would for the
script, on the weights that its own steps left.
"""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import Environment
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
from fluidjax.values.ragged import values_of
from fluidjax.workflows.comparing.recording import Step, counterparts
from fluidjax_converters.comparison import Difference, as_values
from fluidjax_converters.op_by_op import OpComparison, difference, draws, is_given, like, op_by_op
from fluidjax_converters.sensitivity import nudged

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
        unmatched: The ops that the script built here but not in Paddle.
    """

    results: Sequence[Result]
    ops: OpComparison
    unmatched: Sequence[str]

    @property
    def passed(self) -> bool:
        return not self.ops.divergences and all(each.difference.passed for each in self.results)


def replay(theirs: Step, ours: Step, scopes: Sequence[Scope], tolerance: float) -> StepComparison:
    """Compare Paddle's step with our program for it.

    The first of `scopes` carries our weights on, and the others ones that began a little off.
    """
    with contextlib.closing(theirs), jax.enable_x64(True):
        step = _Replay(theirs, ours, tolerance)
        ops = step.op_by_op()
        unmatched = [repr(op.source) for op in step.computation.ops if op.index not in step.pairs]
        return StepComparison(step.whole(scopes), ops, unmatched)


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

    def _recorded(self, node: VarNode) -> Any:
        return self.theirs.value(self.keys[node]) if node in self.keys else None

    def op_by_op(self) -> OpComparison:
        computation, state = self.computation, set(self.theirs.names("state"))
        env = {
            n: self.theirs.value(f"state/{n.name}")
            for n in computation.state.values()
            if n.name in state
        }
        env |= {node: self.feed[name] for name, node in computation.feeds.items()}
        return op_by_op(computation, env, self._recorded, self.tolerance)

    def whole(self, scopes: Sequence[Scope]) -> list[Result]:
        given = {name: self.theirs.value(f"state/{name}") for name in self.theirs.given}
        for seed, scope in enumerate(scopes):
            for name, value in (nudged(given, seed) if seed else given).items():
                scope.write(name, value)
        computation, feed = self._with_given_values()
        executable = Executable(computation, device_of("cpu"), Options.resolve())
        runs = [executable.run(scope, feed) for scope in scopes]
        results = []
        for node, ours, *moved in zip(computation.fetches, *runs, strict=True):
            if (theirs := self._recorded(node)) is not None:
                found = difference(node.name, ours, theirs, _ACCUMULATION * self.tolerance)
                noise = max(difference("", each, ours, 0).error for each in moved)
                found = dataclasses.replace(found, noise=noise)
                results.append(Result(found, _number(theirs), _number(ours)))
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
            if draws(op) and (factor := self._dropout_factor(forward)) is not None:
                given[factors.setdefault(forward, VarNode("factor"))] = factor
                x = op.inputs[f"Out{GRAD}" if op.forward else "X"]
                inputs = {"X": x, "Y": [factors[forward]]}
                ops.append(OpNode("elementwise_mul", inputs, {"Out": [*results[:1]]}))  # type: ignore[arg-type]
            elif is_given(op) and (set(results) <= self.keys.keys() or not draws(op)):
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
        return like(out, (values_of(mask) / (kept or 1)).astype(values_of(out).dtype))


def _number(value: Any) -> float | None:
    (arrays,) = as_values([value])
    return float(arrays[0][0].item()) if len(arrays) == 1 and arrays[0][0].size == 1 else None
