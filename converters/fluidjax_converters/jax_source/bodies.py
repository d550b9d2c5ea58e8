"""The body of a generated function: a line for each op, and a local function for each block."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fluidjax.bridge.gradients import limit_gradient
from fluidjax.bridge.interpreter import definition_of, draws
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.graph import READS, WRITES, NodeSlots, names
from fluidjax.ir.program import GRAD
from fluidjax.ops.registry import Slot
from fluidjax.ops.traits import POINTWISE
from fluidjax_converters.jax_source import naming, text
from fluidjax_converters.jax_source.arguments import literal_attributes, mentioned, only_copies
from fluidjax_converters.jax_source.calls import Caller
from fluidjax_converters.jax_source.kinds import reads_only_shape
from fluidjax_converters.jax_source.liveness import live_ops, loop_counters
from fluidjax_converters.jax_source.modules import Symbol
from fluidjax_converters.jax_source.repeats import Loop, Step, Use, reads
from fluidjax_converters.jax_source.support import blocks, pullbacks

SHORT_NAMES = ("x", "y", "z", "h")
_LONGEST_NESTING = text.WIDTH - 14
_SUM = re.compile(r"\w+ \+ \w+")


@dataclasses.dataclass(frozen=True)
class Outline:
    """How the steps of a body that has blocks, or is one, relate to the rest of the model.

    Attributes:
        params: How to spell the params of each use and loop.
        names: What to call the values that have a known role.
        peers: In a block, the steps that each one stands for, itself first.
        varying: In a block, the variables that hold those attributes of a step that vary.
    """

    params: Mapping[Any, str]
    names: Mapping[VarNode, str] = dataclasses.field(default_factory=dict)
    peers: Mapping[Step, Sequence[Any]] = dataclasses.field(default_factory=dict)
    varying: Mapping[Step, Mapping[str, str]] = dataclasses.field(default_factory=dict)


class Body:
    """Writes `steps`, reusing a name once its value is no longer needed.

    Args:
        given: How to spell the values from outside. Any other that no op writes is None.
        reserved: Names that must not be assigned, since they belong to an enclosing scope.
        outline: Without one, each variable is named after Fluid's.
    """

    def __init__(
        self,
        caller: Caller,
        steps: Sequence[Step | Loop],
        targets: Iterable[VarNode],
        given: Mapping[VarNode, str],
        reserved: Collection[str] = (),
        outline: Outline | None = None,
    ) -> None:
        self._caller, self._spellings, self._reserved = caller, dict(given), set(reserved)
        self._outline, self._short_names = outline or Outline({}), SHORT_NAMES if outline else ()
        ops = dict.fromkeys(step for step in steps if isinstance(step, OpNode))
        self._last_use = {
            node: index
            for index, x in enumerate(steps)
            for node in (mentioned(x, x.forward in ops) if isinstance(x, OpNode) else reads(x))
        } | dict.fromkeys(targets, len(steps))
        self._busy_until = {name: self._last_use.get(node, 0) for node, name in given.items()}
        self._gradients = collections.defaultdict(list)
        for op in ops:
            self._gradients[op.forward].append(op)
        self._pullbacks: dict[OpNode, tuple[str, list[Any], list[Any]]] = {}
        self.lines: list[str] = []
        for self._now, step in enumerate(steps):
            if isinstance(step, Loop):
                self._loop(step)
            elif isinstance(step, Use):
                self._call(step)
            else:
                self._step(step)

    def spell(self, node: VarNode | None) -> str:
        return self._spellings.get(node, "None") if node else "None"

    def returning(self, *results: str) -> list[str]:
        """The lines, and one that returns these values."""
        lines = list(self.lines)
        if len(results) == 1 and (value := self._just_assigned(results[0])):
            results, lines = (value,), lines[:-1]
        return [*lines, f"return {', '.join(results)}"] if results else lines

    def _just_assigned(self, name: str) -> str | None:
        last = self.lines[-1] if self.lines and name.isidentifier() else ""
        return last.removeprefix(f"{name} = ") if last.startswith(f"{name} = ") else None

    def _passing(self, name: str, call: str) -> str | None:
        """What the last line gave this name, if nothing reads that but `call`, once."""
        is_read_once = len(re.findall(rf"(?<![.\"])\b{re.escape(name)}\b", call)) == 1
        is_last_read = self._busy_until.get(name) == self._now
        return self._just_assigned(name) if is_read_once and is_last_read else None

    def _absorbing(self, nested: str | None, call: str) -> str:
        """`nested` in place of the last line and `call`, if it is short enough."""
        if nested is None or len(nested) > _LONGEST_NESTING:
            return call
        self.lines.pop()
        return nested

    def _taken(self) -> set[str]:
        return self._reserved | {name for name, end in self._busy_until.items() if end > self._now}

    def _lasting_name(self, wish: str) -> str:
        name = text.unused(wish, {*self._reserved, *self._busy_until})
        self._reserved.add(name)
        return name

    def _assign(self, node: VarNode | None, kind: str, avoid: Collection[str] = ()) -> str:
        if node is None or node not in self._last_use:
            return "_"
        if node not in self._spellings:
            taken, kind = self._taken().union(avoid), text.identifier(kind)
            wish = kind if self._outline.peers else text.identifier(node.name, kind)
            wishes = filter(None, [self._outline.names.get(node), *self._short_names])
            free = (name for name in wishes if name not in taken)
            name = next(free, None) or text.unused(wish, taken)
            self._spellings[node], self._busy_until[name] = name, self._last_use[node]
        return self._spellings[node]

    def _alias(self, copy: VarNode, name: str) -> None:
        self._spellings[copy] = name
        self._busy_until[name] = max(self._busy_until.get(name, 0), self._last_use.get(copy, 0))

    def _use(self, use: Use, params: str | None, inputs: Iterable[str]) -> str:
        block = use.block
        stated = {n: text.literal(x) for n, x in use.settings.items() if x != block.default(n)}
        settings = (f"{n}={x}" for n, x in {**stated, **self._outline.varying.get(use, {})}.items())
        return text.called(block.name, [*filter(None, [params]), *inputs, *settings])

    def _call(self, use: Use) -> None:
        params, inputs = self._outline.params.get(use), list(map(self.spell, use.inputs))
        call = self._use(use, params, inputs)
        inner = self._passing(inputs[0], call) if len(inputs) == 1 else None
        if inner and _SUM.fullmatch(inner):
            call = self._absorbing(self._use(use, params, [inner]), call)
        self.lines.append(f"{self._assign(use.output, use.block.name)} = {call}")

    def _loop(self, loop: Loop) -> None:
        first, inputs = loop.uses[0], list(map(self.spell, loop.uses[0].inputs))
        start = inputs.pop(loop.carried)
        name = self._assign(loop.uses[-1].output, first.block.name, avoid=inputs)
        inputs.insert(loop.carried, name)
        self.lines += [f"{name} = {start}"] * (name != start)
        self.lines.append(f"for layer in {self._outline.params[loop]}:")
        self.lines += text.indented([f"{name} = {self._use(first, 'layer', inputs)}"])

    def _step(self, op: OpNode) -> None:
        if op.forward:
            self._gradient(op, op.forward)
        elif op not in self._gradients and only_copies(op):
            self._alias(next(op.writes()), self.spell(next(mentioned(op))))
        elif op in self._gradients or not self._specialized(op):
            self._op(op, results_needed=True)
        if not op.forward and reads_only_shape(op) and self._caller.is_plain(op):
            self._hand_to_jax(self.spell(next(op.writes(), None)))
        self._limit_gradients(op)

    def _hand_to_jax(self, name: str) -> None:
        if (value := self._just_assigned(name)) and not value.startswith("jnp."):
            self.lines[-1] = f"{name} = {self._caller.uses(Symbol('jax.numpy'))}.asarray({value})"

    def _specialized(self, op: OpNode) -> bool:
        """Write the op as this model uses it, if that can be done."""
        slots = definition_of(op).outputs
        used = [any(n in self._last_use for n in op.outputs.get(x.name, ())) for x in slots]
        first_only = len(used) > 1 and not any(used[1:])
        peers, varying = self._outline.peers.get(op, [op]), self._outline.varying.get(op, {})
        call = self._caller.specialized(peers, self.spell, varying, first_only)
        if call is None or not any(used):
            return False
        inputs = [node for node in mentioned(op) if not self.spell(node).startswith("params[")]
        outputs = [node for node in op.writes() if node in self._last_use]
        if len(inputs) == len(outputs) == 1 and not outputs[0].gradient_range:
            name = self.spell(inputs[0])
            if call == name:
                self._alias(outputs[0], name)
                return True
            if (inner := self._passing(name, call)) and _follows_on(op, name, call, inner):
                nested = self._caller.specialized(
                    peers, lambda x: inner if x is inputs[0] else self.spell(x), varying, first_only
                )
                call = self._absorbing(nested, call)
        targets = [self._target(op, slot, {}) for slot in slots[: 1 if first_only else None]]
        self.lines.append(text.assigned(targets, call))
        return True

    def _op(self, op: OpNode, results_needed: bool) -> None:
        caller = self._caller
        function, inputs = caller.function(op), caller.inputs(op, self.spell)
        keys = _keys_of(op) if op.block else {}
        attributes = caller.attributes(op, self.spell, keys, self._outline.varying.get(op, {}))
        if op.block:
            captured, block = self._block(op, keys)
            position = [slot.name for slot in definition_of(op).inputs].index(READS)
            inputs[position] = captured
            attributes.append(f"sub_block={block}")
        targets = [
            self._target(op, slot, keys) if results_needed else "_"
            for slot in definition_of(op).outputs
        ]
        if op in self._gradients:
            places = self._linearize(op, keys)
            call = text.called(
                caller.uses(pullbacks.vjp), [function, *inputs, *places, *attributes]
            )
            self.lines.append(text.assigned([_pattern(targets), self._pullbacks[op][0]], call))
        elif set(targets) <= {"_"}:
            self.lines.append(text.called(function, [*inputs, *attributes]))
        else:
            first_only = set(targets[1:]) == {"_"}
            call = text.called(function, [*inputs, *attributes]) + "[0]" * first_only
            self.lines.append(text.assigned(targets[:1] if first_only else targets, call))

    def _target(self, op: OpNode, slot: Slot, keys: Mapping[str, str]) -> str:
        nodes = op.outputs.get(slot.name, [])
        if not any(node in self._last_use for node in nodes):
            return "_"
        if slot.name == WRITES:
            after = self._lasting_name(f"after_{text.identifier(op.type).rstrip('_')}")
            self._spellings |= {n: f"{after}[{text.quoted(keys[n.name])}]" for n in nodes if n}
            return after
        assigned = [self._assign(node, naming.word(op)) for node in nodes]
        return text.tupled(assigned) if slot.many else assigned[0]

    def _limit_gradients(self, op: OpNode) -> None:
        for node in op.writes():
            if node.gradient_range is not None and node in self._last_use:
                limit = [self.spell(node), text.literal(node.gradient_range)]
                call = text.called(self._caller.uses(limit_gradient), limit)
                self.lines.append(f"{self.spell(node)} = {call}")

    def _linearize(self, op: OpNode, keys: Mapping[str, str]) -> list[str]:
        """Name the op's pullback, and spell the places that it maps between."""
        definition, spelt = definition_of(op), list[str]()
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
                spelt.append(f"{argument}={text.literal(list(places.values()))}")
        return spelt

    def _gradient(self, op: OpNode, forward: OpNode) -> None:
        if forward not in self._pullbacks:
            # The op ran in another function, and a pullback cannot leave its own.
            self._op(forward, results_needed=False)
        name, of, wrt = self._pullbacks[forward]
        call = text.called(name, [self.spell(_gradient_at(op.inputs, *place)) for place in of])
        targets = [self._assign(_gradient_at(op.outputs, *place), op.type) for place in wrt]
        self.lines.append(text.assigned(targets, call))
        # What has no place among the function's inputs, such as a shape, has no gradient.
        for node in op.writes():
            self._spellings.setdefault(node, "None")

    def _block(self, op: OpNode, keys: Mapping[str, str]) -> tuple[str, str]:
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
        arguments = [body]
        arguments += [f"{k}={text.literal(x)}" for k, x in settings.items() if x]
        declared = {slot.name for slot in (*definition_of(op).inputs, *definition_of(op).outputs)}
        inner = {s: x for s, x in slots.items() if s in declared and x and set(x) <= keys.keys()}
        if inner:
            spelt = ((s, text.literal([keys[name] for name in x])) for s, x in inner.items())
            arguments.append(f"slots={text.mapped(spelt)}")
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
        name = self._lasting_name(wish)
        caller, opening = self._caller.within_block(), []
        if any(map(draws, ops)):
            parameters.append("iteration")
            within = f"{caller.keys} = {self._caller.keys_of(op)}.within({op.index}, iteration)"
            opening = [within]
        body = Body(caller, ops, targets.values(), given, [caller.keys])
        result = text.mapped((key, body.spell(node)) for key, node in targets.items())
        self.lines += [""] * bool(self.lines and self.lines[-1])
        self.lines += [*text.defined(name, parameters, [*opening, *body.returning(result)]), ""]
        return name


def _follows_on(op: OpNode, name: str, call: str, inner: str) -> bool:
    """Whether people write the op on the line before it: an activation, a bias or a method."""
    is_chained = call.startswith(f"{name}.") and " @ " not in inner and " + " not in inner
    return (
        definition_of(op).traits.layout is POINTWISE or call.startswith(f"{name} + ") or is_chained
    )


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
