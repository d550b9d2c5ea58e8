"""The body of a generated function: a line for each op, and a local function for each block."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fluidjax.bridge.gradients import limit_gradient
from fluidjax.bridge.interpreter import definition_of, draws
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.graph import READS, WRITES, NodeSlots, names
from fluidjax.ir.program import GRAD
from fluidjax.ops.registry import Slot
from fluidjax.ops.versions import FLUID
from fluidjax_converters.jax_source import text
from fluidjax_converters.jax_source.arguments import literal_attributes, mentioned
from fluidjax_converters.jax_source.calls import Caller
from fluidjax_converters.jax_source.kinds import ValueKind
from fluidjax_converters.jax_source.liveness import live_ops, loop_counters
from fluidjax_converters.jax_source.support import blocks, pullbacks
from fluidjax_converters.jax_source.text import Code


class Body:
    """Writes `ops`, reusing a name once its value is no longer needed.

    Args:
        given: How to spell the values from outside. Any other that no op writes is None.
        reserved: Names that must not be assigned, since they belong to an enclosing scope.

    Attributes:
        lines: The text, indented `depth` times.
    """

    def __init__(
        self,
        caller: Caller,
        ops: Sequence[OpNode],
        targets: Iterable[VarNode],
        given: Mapping[VarNode, str],
        reserved: Collection[str] = (),
        depth: int = 1,
    ) -> None:
        self._caller, self._depth, self._spellings = caller, depth, dict(given)
        self._reserved = set(reserved)
        present = set(ops)
        self._last_use = {
            node: index
            for index, op in enumerate(ops)
            for node in mentioned(op, op.forward in present)
        } | dict.fromkeys(targets, len(ops))
        self._busy_until = {name: self._last_use.get(node, 0) for node, name in given.items()}
        self._gradients = collections.defaultdict(list)
        for op in ops:
            self._gradients[op.forward].append(op)
        self._pullbacks: dict[OpNode, tuple[str, list[Any], list[Any]]] = {}
        self.lines: list[str] = []
        for self._now, op in enumerate(ops):
            if op.forward:
                self._gradient(op, op.forward)
            elif self._only_copies(op):
                self._alias(*op.writes(), *mentioned(op))
            else:
                self._op(op, results_needed=True)
            self._limit_gradients(op)

    def spell(self, node: VarNode | None) -> str:
        return self._spellings.get(node, "None") if node else "None"

    def _emit(self, code: Code) -> None:
        self.lines += text.wrapped(code, self._depth)

    def _taken(self) -> set[str]:
        return self._reserved | {name for name, end in self._busy_until.items() if end > self._now}

    def _lasting_name(self, wish: str) -> str:
        name = text.unused(wish, {*self._reserved, *self._busy_until})
        self._reserved.add(name)
        return name

    def _assign(self, node: VarNode | None, op: OpNode) -> str:
        if node is None or node not in self._last_use:
            return "_"
        if node not in self._spellings:
            name = text.unused(text.identifier(node.name, text.identifier(op.type)), self._taken())
            self._spellings[node], self._busy_until[name] = name, self._last_use[node]
        return self._spellings[node]

    def _only_copies(self, op: OpNode) -> bool:
        """Saving adds a `scale` by 1 to each fetch, and control flow is full of `assign`."""
        if not definition_of(op).traits.copies or op in self._gradients:
            return False
        inputs, outputs = list(mentioned(op)), list(op.writes())
        dense = (
            len(inputs) == len(outputs) == 1 and self._caller.kinds[inputs[0]] is not ValueKind.ANY
        )
        return dense and not outputs[0].gradient_range and not literal_attributes(op, FLUID)

    def _alias(self, copy: VarNode, original: VarNode) -> None:
        name = self._spellings[copy] = self.spell(original)
        self._busy_until[name] = max(self._busy_until.get(name, 0), self._last_use.get(copy, 0))

    def _op(self, op: OpNode, results_needed: bool) -> None:
        caller = self._caller
        function, inputs = caller.function(op), caller.inputs(op, self.spell)
        keys = _keys_of(op) if op.block else {}
        attributes = caller.attributes(op, self.spell, keys)
        if op.block:
            captured, block = self._block(op, keys)
            position = [slot.name for slot in definition_of(op).inputs].index(READS)
            inputs[position] = captured
            attributes.append(text.prefixed("sub_block=", block))
        targets = [
            self._target(op, slot, keys) if results_needed else "_"
            for slot in definition_of(op).outputs
        ]
        if op in self._gradients:
            places = self._linearize(op, keys)
            call = text.called(
                caller.uses(pullbacks.vjp), [function, *inputs, *places, *attributes]
            )
            self._unpack([_pattern(targets), self._pullbacks[op][0]], call)
        elif set(targets) <= {"_"}:
            self._emit(text.called(function, [*inputs, *attributes]))
        else:
            first_only = set(targets[1:]) == {"_"}
            call = text.called(function, [*inputs, *attributes], "[0]" * first_only)
            self._unpack(targets[:1] if first_only else targets, call)

    def _unpack(self, targets: Sequence[str], call: text.Bracketed) -> None:
        self.lines += text.assigned(targets, call, self._depth)

    def _target(self, op: OpNode, slot: Slot, keys: Mapping[str, str]) -> str:
        nodes = op.outputs.get(slot.name, [])
        if not any(node in self._last_use for node in nodes):
            return "_"
        if slot.name == WRITES:
            after = self._lasting_name(f"after_{text.identifier(op.type).rstrip('_')}")
            self._spellings |= {n: f"{after}[{text.quoted(keys[n.name])}]" for n in nodes if n}
            return after
        assigned = [self._assign(node, op) for node in nodes]
        return str(text.Bracketed("(", assigned, ")")) if slot.many else assigned[0]

    def _limit_gradients(self, op: OpNode) -> None:
        for node in op.writes():
            if node.gradient_range is not None and node in self._last_use:
                limit = [self.spell(node), text.literal(node.gradient_range)]
                call = text.called(self._caller.uses(limit_gradient), limit)
                self._emit(text.prefixed(f"{self.spell(node)} = ", call))

    def _linearize(self, op: OpNode, keys: Mapping[str, str]) -> list[Code]:
        """Name the op's pullback, and spell the places that it maps between."""
        definition, spelt = definition_of(op), list[Code]()
        gradients = self._gradients[op]
        wanted = [_needed(g.outputs, self._last_use) for g in gradients]
        of = _places(definition.outputs, op.outputs, [g.inputs for g in gradients], keys)
        wrt = _places(definition.inputs, op.inputs, wanted, keys)
        layer = text.identifier(next(op.writes()).name, text.identifier(op.type)).rstrip("_")
        kind = text.identifier(op.type).rstrip("_")
        name = self._lasting_name(f"{layer}_vjp" if kind in layer else f"{layer}_{kind}_vjp")
        self._pullbacks[op] = name, list(of), list(wrt)
        for argument, places in ("wrt", wrt), ("of", of):
            if list(places.values()) != [0]:
                spelt.append(text.prefixed(f"{argument}=", text.literal(list(places.values()))))
        return spelt

    def _gradient(self, op: OpNode, forward: OpNode) -> None:
        if forward not in self._pullbacks:
            # The op ran in another function, and a pullback cannot leave its own.
            self._op(forward, results_needed=False)
        name, of, wrt = self._pullbacks[forward]
        call = text.called(name, [self.spell(_gradient_at(op.inputs, *place)) for place in of])
        self._unpack([self._assign(_gradient_at(op.outputs, *place), op) for place in wrt], call)
        # What has no place among the function's inputs, such as a shape, has no gradient.
        for node in op.writes():
            self._spellings.setdefault(node, "None")

    def _block(self, op: OpNode, keys: Mapping[str, str]) -> tuple[Code, Code]:
        """Write the op's block as a function. Returns what it captures, and the block's value."""
        graph, differentiated = op.block, op in self._gradients
        assert graph is not None
        writes = [node.name for node in op.outputs[WRITES] if node]
        outer = {node.name: self.spell(node) for node in op.inputs[READS] if node}
        weights = {
            name: spelling
            for name, spelling in outer.items()
            if spelling.startswith("params[") and name not in writes and not differentiated
        }
        slots = names(op.inputs) | names(op.outputs)
        listed = {name for given in slots.values() for name in given} - outer.keys()
        listed |= {name for name in _listed_in_attributes(op) if name in graph.latest}
        results = [
            name for name in keys if name in writes or (name in listed and name in graph.latest)
        ]
        body = self._local_function(op, op.type, results, keys, weights, effects=True)
        settings = {
            "writes": [keys[name] for name in writes],
            "arrays": [keys[n.name] for n in op.inputs[READS] if n and n.is_array],
        }
        arguments: list[Code] = [body]
        arguments += [text.prefixed(f"{k}=", text.literal(x)) for k, x in settings.items() if x]
        declared = {slot.name for slot in (*definition_of(op).inputs, *definition_of(op).outputs)}
        inner = {s: x for s, x in slots.items() if s in declared and x and set(x) <= keys.keys()}
        if inner:
            spelt = ((s, text.literal([keys[name] for name in x])) for s, x in inner.items())
            arguments.append(text.prefixed("slots=", text.mapped(spelt)))
        if (counted := loop_counters(op, writes)) is None:
            arguments.append("countable=False")
        elif counted:
            counters = self._local_function(op, "counters", counted, keys, weights, effects=False)
            arguments.append(f"counters={counters}")
        arguments += ["differentiated=True"] * differentiated
        captured = text.mapped((keys[n], x) for n, x in outer.items() if n not in weights)
        return captured, text.called(self._caller.uses(blocks.block), arguments)

    def _local_function(
        self,
        op: OpNode,
        role: str,
        results: Sequence[str],
        keys: Mapping[str, str],
        weights: Mapping[str, str],
        effects: bool,
    ) -> str:
        graph = op.block
        assert graph is not None
        targets = {keys[n]: graph.latest[n] for n in results if graph.latest[n].producer}
        ops, free = live_ops(graph.ops, targets.values(), effects)
        given = {node: weights.get(node.name) or keys[node.name] for node in free}
        parameters = [keys[node.name] for node in free if node.name not in weights]
        wish = f"{text.identifier(role).rstrip('_')}_body" if effects else role
        name, depth = self._lasting_name(wish), self._depth + 1
        caller, opening = self._caller.within_block(), []
        if any(map(draws, ops)):
            parameters.append("iteration")
            within = f"{caller.keys} = {self._caller.keys_of(op)}.within({op.index}, iteration)"
            opening = text.wrapped(within, depth)
        body = Body(caller, ops, targets.values(), given, [caller.keys], depth)
        result = text.mapped((key, body.spell(node)) for key, node in targets.items())
        self.lines += [""] * bool(self.lines and self.lines[-1])
        self._emit(text.called(f"def {name}", parameters, ":"))
        self.lines += [*opening, *body.lines, *text.wrapped(text.returned([result]), depth), ""]
        return name


def _pattern(targets: Sequence[str]) -> str:
    return (
        "_" if set(targets) == {"_"} else f"({', '.join(targets)})" if targets[1:] else targets[0]
    )


def _keys_of(op: OpNode) -> dict[str, str]:
    """An identifier for each variable through which the op and its block talk."""
    assert op.block is not None
    keys: dict[str, str] = {}
    outer = [node.name for node in (*op.reads(), *op.writes())]
    kinds = {n.name: text.identifier(n.producer.type) for n in op.reads() if n.producer}
    for name in dict.fromkeys([*outer, *op.block.initial, *_listed_in_attributes(op)]):
        keys[name] = text.unused(
            text.identifier(name, kinds.get(name, "value")), set(keys.values())
        )
    return keys


def _listed_in_attributes(op: OpNode) -> Iterator[str]:
    for value in literal_attributes(op, 0).values():
        yield from (item for item in value if isinstance(item, str)) if type(value) is tuple else ()


def _needed(slots: NodeSlots, used: Collection[VarNode]) -> NodeSlots:
    return {slot: [n if n in used else None for n in nodes] for slot, nodes in slots.items()}


def _gradient_at(slots: NodeSlots, slot: str, index: int) -> VarNode | None:
    nodes = slots.get(slot + GRAD, [])
    return nodes[index] if index < len(nodes) else None


def _places(
    slots: Sequence[Slot],
    primals: NodeSlots,
    gradients: Sequence[NodeSlots],
    keys: Mapping[str, str],
) -> dict[tuple[str, int], Any]:
    """For each primal that has a gradient, where it is among the arguments or results."""
    places: dict[tuple[str, int], Any] = {}
    for position, slot in enumerate(slots):
        for index, node in enumerate(primals.get(slot.name, ())):
            if node and any(_gradient_at(given, slot.name, index) for given in gradients):
                item = keys[node.name] if slot.name in (READS, WRITES) else index
                places[slot.name, index] = (position, item) if slot.many else position
    return places
