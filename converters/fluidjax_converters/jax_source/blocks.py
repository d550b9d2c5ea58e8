"""A model's repeated blocks, as functions of model.py."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from fluidjax.bridge.interpreter import definition_of, draws, has_effects
from fluidjax.ir import OpNode, VarNode
from fluidjax_converters.jax_source import naming, text
from fluidjax_converters.jax_source.arguments import only_copies, tensor_attributes
from fluidjax_converters.jax_source.bodies import SHORT_NAMES, Body, Outline
from fluidjax_converters.jax_source.calls import Caller, elements
from fluidjax_converters.jax_source.parameters import Parameters
from fluidjax_converters.jax_source.partial.values import key_of, leaves
from fluidjax_converters.jax_source.repeats import Block, Finder, Loop, Step, Use, writes
from fluidjax_converters.jax_source.specializing import is_numeric

# An attribute of more numbers than this is a table, and no setting.
_LONGEST_SETTING = 8
_Text: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]


class Blocks:
    """Finds the blocks of a model's stages, and writes a function for each.

    Attributes:
        names: The name of each function, by its parameters and its lines.
    """

    def __init__(self, tree: Parameters) -> None:
        self._tree = tree
        self.names: dict[_Text, str] = {}

    def outline(
        self,
        caller: Caller,
        ops: Sequence[OpNode],
        targets: Collection[VarNode],
        taken: Collection[str],
    ) -> tuple[list[Step | Loop], Outline | None, list[list[str]]]:
        """The steps that stand for `ops`, where their params are, and the new functions."""
        steps, old = _structure(caller, ops, targets, self._tree), len(self.names)
        taken = {*taken, *(name for op in ops for name in definition_of(op).attributes)}
        self._define(caller, steps, taken)
        params = self._tree.place(steps)
        functions = [text.defined(name, *parts) for parts, name in list(self.names.items())[old:]]
        has_blocks = not all(isinstance(step, OpNode) for step in steps)
        return steps, Outline(params) if has_blocks else None, functions

    def _define(self, caller: Caller, steps: Sequence[Step | Loop], taken: Collection[str]) -> None:
        """Name the blocks of these steps, the innermost first."""
        for block in (step.block for step in steps if not isinstance(step, OpNode)):
            if block not in self._tree.blocks:
                self._define(caller, block.uses[0].steps, taken)
                name = text.unused(naming.block_name(block), {*taken, *self.names.values()})
                block.name = self.names.setdefault(_function(caller, block, self._tree), name)
                self._tree.blocks.append(block)


def _structure(
    caller: Caller, ops: Sequence[OpNode], targets: Collection[VarNode], tree: Parameters
) -> list[Step | Loop]:
    """The ops, with what repeats among them as uses of blocks."""
    if (key := tuple(ops)) in caller.uses.structures:
        return caller.uses.structures[key]
    differentiated = {op.forward for op in ops}
    known = {op: caller.settings(op) for op in ops if not (op.forward or op.block)}
    settings: dict[OpNode, Mapping[str, Any]] = {
        op: {
            name: x
            for name, x in values.items()
            if is_numeric(name, x) and len(list(leaves(x))) <= _LONGEST_SETTING
        }
        for op, values in known.items()
    }

    def token(op: OpNode) -> Hashable:
        if op in differentiated or draws(op) or has_effects(op):
            return None
        definition = definition_of(op)
        slots = [op.inputs.get(x.name, ()) for x in definition.inputs]
        slots += [op.outputs.get(x.name, ()) for x in definition.outputs]
        return (
            definition.type,
            caller.is_plain(op),
            only_copies(op),
            tuple(map(len, op.outputs.values())),
            *op.outputs,
            *(tuple(node and caller.kinds[node] for node in nodes) for nodes in slots),
            *((name, *map(elements, nodes)) for name, nodes in tensor_attributes(op).items()),
            tuple(map(tree.axes_of, op.reads())),
            tuple(settings[op]),
            key_of({name: x for name, x in known[op].items() if name not in settings[op]}),
        )

    tokens = {op: token(op) for op in known}
    finder = Finder(tree.movable, tokens.get, settings.__getitem__)
    return caller.uses.structures.setdefault(key, finder.structure(ops, targets))


def _function(caller: Caller, block: Block, parameters: Parameters) -> _Text:
    """Its parameters and its lines."""
    use, keys = block.uses[0], parameters.keys(block)
    reserved = {*block.settings, *(other.name for other in parameters.blocks)}
    names: dict[VarNode, str] = {}
    for at, node in enumerate(use.inputs):
        is_shared = all(other.inputs[at] is node for other in block.uses)
        wishes = [text.identifier(node.name)] if is_shared and use.inputs[1:] else SHORT_NAMES
        free = [wish for wish in wishes if wish not in names.values()] or wishes
        names[node] = text.unused(free[0], {*reserved, *names.values()})
    spelt = {
        member: "params" if key is None else f"params[{text.literal(key)}]"
        for member, key in keys.items()
    }
    roles = naming.attention_roles(use.steps)
    outline = Outline(
        params={step: x for step, x in spelt.items() if isinstance(step, Use)},
        names={node: name for step, name in roles.items() for node in writes(step)},
        peers={column[0]: column for column in block.columns},
        varying=dict(zip(use.steps, block.bindings, strict=True)),
    )
    given = names | {node: x for node, x in spelt.items() if isinstance(node, VarNode)}
    body = Body(caller, use.steps, [use.output], given, reserved, outline)
    settings = [f"{name}={text.literal(block.default(name))}" for name in block.settings]
    head = [*["params"] * bool(keys), *names.values(), *["*"] * bool(settings), *settings]
    return tuple(head), tuple(body.returning(body.spell(use.output)))
