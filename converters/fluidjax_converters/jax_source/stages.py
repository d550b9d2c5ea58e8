"""A run of segments as generated functions, and the lines that call them in turn."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from fluidjax.bridge.interpreter import draws
from fluidjax.bridge.partition import Segment
from fluidjax.bridge.wide import computes_int64, wide_dtypes
from fluidjax.ir import OpNode, VarNode
from fluidjax_converters.jax_source import text
from fluidjax_converters.jax_source.arguments import only_copies
from fluidjax_converters.jax_source.blocks import Blocks
from fluidjax_converters.jax_source.bodies import Body
from fluidjax_converters.jax_source.calls import Caller
from fluidjax_converters.jax_source.kinds import ValueKind
from fluidjax_converters.jax_source.liveness import live_ops
from fluidjax_converters.jax_source.parameters import Parameters
from fluidjax_converters.jax_source.repeats import Loop, Step
from fluidjax_converters.jax_source.support import jitting, stages


@dataclasses.dataclass(frozen=True)
class _Stage:
    segment: Segment
    ops: Sequence[OpNode]
    inputs: Sequence[VarNode]
    outputs: Sequence[VarNode]
    updates: Mapping[str, VarNode]


class Stages:
    """Computes `fetches` and `updates`, with a function for each segment.

    Args:
        params: The values that the functions find in their first argument, with their keys.
        given: How the caller spells the other inputs.
        tree: Where the weights of repeated blocks go. Without it, each op is a line.
        is_proven: Whether a run has shown that JAX can trace the segments that are for XLA.

    Attributes:
        functions: The text of each function.
        calls: The caller's lines. They leave the updates in a dict, `updates`.
        used: The values of `params` and `given` that some line reads.
        is_dense: Whether they are all compiled, and have only dense values.
    """

    def __init__(
        self,
        caller: Caller,
        title: str,
        segments: Sequence[Segment],
        fetches: Sequence[VarNode],
        updates: Mapping[str, VarNode],
        params: Mapping[VarNode, str],
        given: Mapping[VarNode, str],
        holder: str = "params",
        tree: Parameters | None = None,
        is_proven: bool = False,
    ) -> None:
        self._caller, self._params, self._holder = caller, params, holder
        self._blocks, self._is_proven = Blocks(tree) if tree else None, is_proven
        self._spellings = {n: f"{holder}[{text.quoted(key)}]" for n, key in params.items()}
        self._spellings |= given
        plan, self.used = _plan(segments, fetches, updates)
        self.draws = any(draws(op) for stage in plan for op in stage.ops)
        self.is_dense, self._is_alone = True, len(plan) == 1
        self.functions: list[list[str]] = []
        self.calls: list[str] = []
        self._taken, self._has_updates = set[str](), False
        titles = []
        for stage in plan:
            host = "tail" if stage is plan[-1] and title == "network" else f"{title}_on_host"
            titles.append(text.unused(host if stage.segment.on_host else title, self._taken))
            self._taken.add(titles[-1])
        for name, stage in zip(titles, plan, strict=True):
            self._write(name, stage)

    def spell(self, node: VarNode) -> str:
        return self._spellings.get(node, "None")

    def _write(self, title: str, stage: _Stage) -> None:
        caller = dataclasses.replace(self._caller, always_lifted=stage.segment.on_host)
        for node in stage.segment.pinned:
            caller.kinds[node] = max(caller.kinds[node], ValueKind.KNOWN)
        caller.infer(stage.ops)
        targets = [*stage.outputs, *stage.updates.values()]
        steps: Sequence[Step | Loop] = stage.ops
        outline = None
        if self._blocks and not stage.segment.on_host:
            steps, outline, functions = self._blocks.outline(
                caller, stage.ops, targets, self._taken
            )
            self.functions += functions
        reserved = list(self._blocks.names.values()) if self._blocks else []
        # A weight that decides a shape is passed on its own, to be known by value.
        weights = [n for n in stage.inputs if n in self._params]
        passed = [n for n in stage.inputs if n not in self._params and n in self._spellings]
        parameters = _named([*passed, *(n for n in weights if n in stage.segment.pinned)], reserved)
        given = {n: f"params[{text.quoted(self._params[n])}]" for n in weights} | parameters
        body = Body(caller, steps, targets, given, reserved, outline)
        results = [body.spell(node) for node in stage.outputs]
        if stage.updates:
            results.append(text.mapped((n, body.spell(x)) for n, x in stage.updates.items()))
        keys = ["keys"] * any(map(draws, stage.ops))
        head = ["params", *parameters.values(), *keys]
        decorators = self._decorators(stage, parameters, weights)
        self.functions.append([*decorators, *text.defined(title, head, body.returning(*results))])
        call = text.called(title, [self._holder, *map(self.spell, parameters), *keys])
        self._call(call, stage)

    def _decorators(
        self, stage: _Stage, parameters: Mapping[VarNode, str], weights: Sequence[VarNode]
    ) -> list[str]:
        uses, kinds, pinned = self._caller.uses, self._caller.kinds, stage.segment.pinned
        is_dense = ValueKind.ANY not in kinds.of(stage.outputs) and not stage.segment.on_host
        is_dense &= all(map(self._caller.is_plain, stage.ops))
        self.is_dense &= is_dense
        if stage.segment.on_host:
            return [f"@{uses(stages.on_host)}"]
        always_traces = self._is_proven and is_dense and not pinned
        known = [text.quoted(name) for node, name in parameters.items() if node in pinned]
        if computes_int64(stage.ops):
            inputs = {self._params[n]: n for n in weights} | {x: n for n, x in parameters.items()}
            widths = text.mapped((name, text.quoted(x)) for name, x in wide_dtypes(inputs).items())
            decorator = text.called(uses(stages.compiled_with_int64), [widths, *known])
        elif known:
            decorator = text.called(uses(stages.compiled_for_each), known)
        elif not always_traces:
            decorator = uses(stages.compiled_if_possible)
        elif self._is_alone and not (uses.makes_checks or _has_64_bits(stage)):
            decorator = uses(jitting.compiled)
        else:
            decorator = uses(stages.compiled)
        traced = {node: name for node, name in parameters.items() if node not in pinned}
        if ragged := [name for node, name in traced.items() if kinds[node] is ValueKind.ANY]:
            return [
                f"@{text.called(uses(stages.bucketed), map(text.quoted, ragged))}",
                f"@{decorator}",
            ]
        return [f"@{decorator}"]

    def _call(self, call: str, stage: _Stage) -> None:
        for node in stage.outputs:
            self._spellings[node] = text.unused(text.identifier(node.name), self._taken)
            self._taken.add(self._spellings[node])
        targets = list(map(self.spell, stage.outputs))
        merges = bool(stage.updates) and self._has_updates
        if stage.updates:
            targets.append(text.unused("more_updates", self._taken) if merges else "updates")
            self._has_updates = True
        self.calls.append(text.assigned(targets, call))
        self.calls += [f"updates |= {targets[-1]}"] if merges else []


def _has_64_bits(stage: _Stage) -> bool:
    return bool(wide_dtypes({n.name: n for op in stage.ops for n in (*op.reads(), *op.writes())}))


def _named(nodes: Sequence[VarNode], taken: Collection[str]) -> dict[VarNode, str]:
    names: dict[VarNode, str] = {}
    for node in nodes:
        names[node] = text.unused(text.identifier(node.name), {*taken, *names.values()})
    return names


def _plan(
    segments: Sequence[Segment], fetches: Sequence[VarNode], updates: Mapping[str, VarNode]
) -> tuple[list[_Stage], list[VarNode]]:
    """The segments less their dead ops, and the values that they read but none of them writes."""
    live, plan = dict.fromkeys(fetches), []
    for segment in reversed(_without_last_copies(segments)):
        written = {node for op in segment.ops for node in op.writes()}
        outputs = [node for node in live if node in written]
        own = {name: node for name, node in updates.items() if node in written}
        ops, inputs = live_ops(segment.ops, [*outputs, *own.values()])
        live = {node: None for node in (*live, *inputs) if node not in written}
        if ops:
            plan.append(_Stage(segment, ops, inputs, outputs, own))
    return plan[::-1], list(live)


def _without_last_copies(segments: Sequence[Segment]) -> Sequence[Segment]:
    """The ops that only copy the results need no stage of their own."""
    match segments:
        case [*others, host, last] if host.on_host and all(map(only_copies, last.ops)):
            return [*others, dataclasses.replace(host, ops=[*host.ops, *last.ops])]
    return segments
