"""The tree of params: where each weight goes, and the function `prepare` that puts it there."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from fluidjax.bridge.computation import Computation
from fluidjax.bridge.interpreter import definition_of
from fluidjax.ir import OpNode, VarNode
from fluidjax.ir.passes.layout import HWC, HWIO, NHWC
from fluidjax.ops.versions import FLUID
from fluidjax_converters.jax_source import naming, text
from fluidjax_converters.jax_source.arguments import literal_attributes, mentioned
from fluidjax_converters.jax_source.repeats import Block, Loop, Step, Use, reads
from fluidjax_converters.jax_source.templates import Template

_SUFFIXES = {tuple(x.encode[1]["axis"]): f"@{x.name}" for x in (HWC, HWIO, NHWC)}


@dataclasses.dataclass(frozen=True)
class Weight:
    """A saved variable, and the order in which the network takes its axes, if not as saved."""

    name: str
    axes: tuple[int, ...] = ()

    @property
    def key(self) -> str:
        """Where it is in the params, if in no block."""
        return self.name + _SUFFIXES.get(self.axes, "")

    def spelt(self, name: str) -> str:
        return f"weights[{name}]" + f".transpose{self.axes}" * bool(self.axes)


def weights_of(computation: Computation, saved: Mapping[str, Any]) -> dict[VarNode, Weight]:
    """The saved variables that the ops read, and what is only one of those rearranged."""
    stored = {node: name for name, node in computation.state.items() if name in saved}
    weights = {node: Weight(name) for node, name in stored.items()}
    vectors = {node for node, name in stored.items() if getattr(saved[name], "ndim", 0) == 1}
    for op in (op for op in computation.ops if op.type == "relayout"):
        source, result = next(op.reads()), next(op.writes())
        if source in stored:
            weights[result] = Weight(stored[source], tuple(op.attrs["axis"]))
        elif (vector := _channels_of(source)) in vectors and _only_broadcast(result, computation):
            weights[result] = Weight(stored[vector])
    return weights


def _channels_of(node: VarNode) -> Any:
    """What was reshaped to [1, C, 1, 1], as Paddle 2 does with the bias of a convolution."""
    match node.producer:
        case OpNode(type="reshape" | "reshape2") as op if len(inputs := list(mentioned(op))) == 1:
            shape = literal_attributes(op, FLUID).get("shape", ())
            return inputs[0] if (*shape[:1], *shape[2:]) == (1, 1, 1) else None
    return None


def _only_broadcast(node: VarNode, computation: Computation) -> bool:
    """Whether it is only ever the second input of an op that lines up the last axes."""
    return node not in computation.targets and all(
        getattr(definition_of(op).traits.layout, "broadcast", False)
        and op.attrs.get("axis", -1) == -1
        and next(op.reads()) is not node
        for op in computation.ops
        if node in op.reads()
    )


class Parameters:
    """Groups weights by block.

    Attributes:
        movable: The weights that one op alone reads. A shared one has to stay one leaf.
        blocks: Those that have been named, each after the ones that it uses.
    """

    def __init__(self, weights: Mapping[VarNode, Weight], movable: Collection[VarNode]) -> None:
        self._weights, self.movable = weights, movable
        self.blocks: list[Block] = []
        self._groups: dict[Use | Loop, str] = {}

    def axes_of(self, node: VarNode) -> tuple[int, ...]:
        return self._weights[node].axes if node in self._weights else ()

    def place(self, steps: Sequence[Step | Loop]) -> dict[Use | Loop, str]:
        """How to spell the params of each use and loop among these steps."""
        groups = [step for step in steps if not isinstance(step, OpNode)]
        groups = [group for group in groups if self._has_weights(group.block.uses[0])]
        keys = [naming.plural(x.block) if isinstance(x, Loop) else x.block.name for x in groups]
        used = {*self._groups.values(), *(x.key for x in self._weights.values())}
        for group, key in zip(groups, _numbered(keys), strict=True):
            self._groups[group] = text.unused(key, used)
            used.add(self._groups[group])
        return {group: f"params[{text.quoted(self._groups[group])}]" for group in groups}

    def _members(self, use: Use) -> list[tuple[Step, VarNode | Use]]:
        """The weights and the uses that have params in this one, with their steps."""
        return [
            (step, member)
            for step in use.steps
            for member in ([step] if isinstance(step, Use) else reads(step))
            if (self._has_weights(member) if isinstance(member, Use) else member in self.movable)
        ]

    def _has_weights(self, use: Use) -> bool:
        return bool(self._members(use))

    def keys(self, block: Block) -> dict[VarNode | Use, str | int | None]:
        """Where the first use finds each member.

        Layers of one kind are simply a list, and a lone layer's params are the block's own.
        """
        members = self._members(block.uses[0])
        kinds = {x.block.name if isinstance(x, Use) else None for _, x in members}
        if len(kinds) == 1 and None not in kinds:
            return {x: index if members[1:] else None for index, (_, x) in enumerate(members)}
        roles = naming.attention_roles(block.uses[0].steps)
        keys = [
            roles.get(member, member.block.name)
            if isinstance(member, Use)
            else naming.role(step, member)  # type: ignore[arg-type]
            for step, member in members
        ]
        return {member: key for (_, member), key in zip(members, _numbered(keys), strict=True)}

    def prepare(self, used: Sequence[VarNode]) -> list[str]:
        """The body of `prepare`, for a network that reads these weights."""
        grouped = {x for block in self.blocks for use in block.uses for _, x in self._members(use)}
        loose = [node for node in used if node not in grouped]
        if not self._groups and not any(self._weights[node].axes for node in loose):
            return ["return dict(weights)"]
        gatherers = _Gatherers(self._weights)
        for block in self.blocks:
            members = [[member for _, member in self._members(use)] for use in block.uses]
            gatherers.add(block, members, list(self.keys(block).values()))
        items = [(key, gatherers.call(group)) for group, key in self._groups.items()]
        weights = dict.fromkeys(self._weights[node] for node in loose)
        items += [(weight.key, weight.spelt(text.quoted(weight.name))) for weight in weights]
        return [*gatherers.lines, f"return {text.mapped(items)}"]


def _numbered(names: Sequence[str]) -> list[str]:
    """Those that occur more than once are numbered."""
    result: list[str] = []
    for at, name in enumerate(names):
        wish = f"{name}_{names[:at].count(name)}" if names.count(name) > 1 else name
        result.append(text.unused(wish, result))
    return result


class _Gatherers:
    """The local functions of `prepare`, each of which gathers the params of one use of a block."""

    def __init__(self, weights: Mapping[VarNode, Weight]) -> None:
        self._weights = weights
        self._functions: dict[tuple[tuple[str, ...], str], str] = {}
        self._names: dict[Block, str] = {}
        self._arguments: dict[Use, Sequence[int | str]] = {}

    @property
    def lines(self) -> list[str]:
        return [
            line
            for (head, result), name in self._functions.items()
            for line in [*text.defined(name, head, [f"return {result}"]), ""]
        ]

    def add(
        self, block: Block, members: Sequence[Sequence[Any]], keys: Sequence[str | int | None]
    ) -> None:
        """`members` has a row for each use, and a column for each key."""
        if keys == [None]:
            self._names[block] = self._names[members[0][0].block]
            for use, (layer,) in zip(block.uses, members, strict=True):
                self._arguments[use] = self._arguments[layer]
        elif keys:
            groups = [_transposed(map(self._identity, same)) for same in _transposed(members)]
            template = Template([column for group in groups for column in group])
            values = [
                self._value(member, list(map(template.spell, group)))
                for member, group in zip(members[0], groups, strict=True)
            ]
            pairs = zip(map(str, keys), values, strict=True)
            result = text.listed(values) if keys[0] == 0 else text.mapped(pairs)
            name = text.unused(block.name, self._functions.values())
            self._names[block] = self._functions.setdefault(
                (tuple(template.variables), result), name
            )
            for index, use in enumerate(block.uses):
                self._arguments[use] = [column[index] for column in template.variables.values()]

    def _identity(self, member: VarNode | Use) -> Sequence[int | str]:
        return self._arguments[member] if isinstance(member, Use) else [self._weights[member].name]

    def _value(self, member: VarNode | Use, identity: Sequence[str]) -> str:
        if isinstance(member, Use):
            return text.called(self._names[member.block], identity)
        return self._weights[member].spelt(*identity)

    def call(self, group: Use | Loop) -> str:
        name = self._names[group.block]
        if isinstance(group, Use):
            return text.called(name, map(text.literal, self._arguments[group]))
        rows = [self._arguments[use] for use in group.uses]
        if len(rows[0]) > 1:
            return f"[{name}(*names) for names in {text.listed(map(text.literal, rows))}]"
        values, first = [row[0] for row in rows], rows[0][0]
        if isinstance(first, int) and values == list(range(first, first + len(values))):
            return f"[{name}(n) for n in range({f'{first}, ' * bool(first)}{first + len(values)})]"
        return f"[{name}(n) for n in {text.literal(values)}]"


def _transposed(rows: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
    return list(zip(*rows, strict=True))
