"""A run of segments as generated functions, and the lines that call them in turn."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from fluidjax.bridge.interpreter import draws
from fluidjax.bridge.partition import Segment
from fluidjax.bridge.wide import computes_int64, wide_dtypes
from fluidjax.ir import OpNode, VarNode
from fluidjax_converters.jax_source import text
from fluidjax_converters.jax_source.bodies import Body
from fluidjax_converters.jax_source.calls import Caller
from fluidjax_converters.jax_source.kinds import ValueKind
from fluidjax_converters.jax_source.liveness import live_ops
from fluidjax_converters.jax_source.support import stages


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

    Attributes:
        functions: The text of each function.
        calls: The caller's lines. They leave the updates in a dict, `updates`.
        used: The values of `params` and `given` that some line reads.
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
    ) -> None:
        self._caller, self._params, self._holder = caller, params, holder
        self._spellings = {n: f"{holder}[{text.quoted(key)}]" for n, key in params.items()}
        self._spellings |= given
        plan, self.used = _plan(segments, fetches, updates)
        self.draws = any(draws(op) for stage in plan for op in stage.ops)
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
        passed = [n for n in stage.inputs if n not in self._params and n in self._spellings]
        parameters = _named(passed, ())
        known = [name for node, name in parameters.items() if node in stage.segment.pinned]
        for node in stage.segment.pinned:
            caller.kinds[node] = max(caller.kinds[node], ValueKind.KNOWN)
        caller.kinds.infer(stage.ops)
        # A weight that decides a shape is passed on its own, to be known by value.
        weights = [n for n in stage.inputs if n in self._params]
        pinned = _named([n for n in weights if n in stage.segment.pinned], parameters.values())
        parameters, known = parameters | pinned, [*known, *pinned.values()]
        given = {n: f"params[{text.quoted(self._params[n])}]" for n in weights} | parameters
        body = Body(caller, stage.ops, [*stage.outputs, *stage.updates.values()], given)
        results: list[text.Code] = [body.spell(node) for node in stage.outputs]
        if stage.updates:
            results.append(text.mapped((n, body.spell(x)) for n, x in stage.updates.items()))
        inputs = {self._params[n]: n for n in weights} | {x: n for n, x in parameters.items()}
        keys = ["keys"] * any(map(draws, stage.ops))
        self.functions.append(
            [
                *self._decorator(stage, known, wide_dtypes(inputs)),
                *text.wrapped(
                    text.called(f"def {title}", ["params", *parameters.values(), *keys], ":"), 0
                ),
                *body.lines,
                *(text.wrapped(text.returned(results), 1) if results else ()),
            ]
        )
        call = text.called(title, [self._holder, *map(self.spell, parameters), *keys])
        self._call(call, stage, {node: body.spell(node) for node in stage.outputs})

    def _decorator(
        self, stage: _Stage, known: Sequence[str], dtypes: Mapping[str, str]
    ) -> list[str]:
        uses, on_host = self._caller.uses, stage.segment.on_host
        if computes_int64(stage.ops) and not on_host:
            widths = text.mapped((name, text.quoted(dtype)) for name, dtype in dtypes.items())
            arguments: list[text.Code] = [widths, *map(text.quoted, known)]
            return text.wrapped(text.called(f"@{uses(stages.compiled_with_int64)}", arguments), 0)
        if known and not on_host:
            decorator = text.called(f"@{uses(stages.compiled_for_each)}", map(text.quoted, known))
            return text.wrapped(decorator, 0)
        return [f"@{uses(stages.on_host if on_host else stages.compiled)}"]

    def _call(self, call: text.Bracketed, stage: _Stage, inside: Mapping[VarNode, str]) -> None:
        for node, name in inside.items():
            wish = text.identifier(name if name.isidentifier() else node.name)
            self._spellings[node] = text.unused(wish, self._taken)
            self._taken.add(self._spellings[node])
        targets, merges = list(map(self.spell, inside)), bool(stage.updates) and self._has_updates
        if stage.updates:
            targets.append(text.unused("more_updates", self._taken) if merges else "updates")
            self._has_updates = True
        self.calls += text.assigned(targets, call, 1)
        self.calls += text.wrapped(f"updates |= {targets[-1]}", 1) if merges else []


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
    for segment in reversed(segments):
        written = {node for op in segment.ops for node in op.writes()}
        outputs = [node for node in live if node in written]
        own = {name: node for name, node in updates.items() if node in written}
        ops, inputs = live_ops(segment.ops, [*outputs, *own.values()])
        live = {node: None for node in (*live, *inputs) if node not in written}
        if ops:
            plan.append(_Stage(segment, ops, inputs, outputs, own))
    return plan[::-1], list(live)
