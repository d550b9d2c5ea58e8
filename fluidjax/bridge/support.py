"""Whether ops can run, decided from the program alone."""

import collections
import functools
import inspect
from collections.abc import Iterable, Iterator, Sequence

from fluidjax.bridge import effects  # noqa: F401 (it registers ops)
from fluidjax.bridge.attributes import INJECTED, allowed_values, static_attributes
from fluidjax.bridge.unread import unread_reason
from fluidjax.errors import UnsupportedError
from fluidjax.formats.attributes import REFUSAL
from fluidjax.ir import Block, Graph, Operator, OpNode, VarNode
from fluidjax.ir.graph import ATTRIBUTE, overriding_inputs
from fluidjax.ir.passes.gradients import given_cotangents, link_gradients
from fluidjax.ops.registry import (
    SECOND,
    OpDef,
    definitions,
    forward_type,
    parameter_name,
    refusals,
    settings,
    traits_of,
)


def is_registered(type: str) -> bool:
    """Whether ops of this type can run. A gradient op can if its forward op can."""
    if type.endswith(SECOND) and (gradient := forward_type(type)):
        return is_registered(gradient)
    return type in definitions() or type in ("feed", "fetch") or forward_type(type) in definitions()


class Support:
    """True if an op can run; otherwise false, with the `reason`."""

    def __init__(self, reason: str | None) -> None:
        self.reason = reason

    def __bool__(self) -> bool:
        return self.reason is None

    def __repr__(self) -> str:
        return "supported" if self else f"unsupported: {self.reason}"


def is_supported(op: Operator) -> Support:
    """Whether this op can run, with the inputs and attributes that it has."""
    nodes = _nodes_of(
        op.block, op.block.program.revision, len(op.block.ops), len(definitions())
    ).get(op, ())
    return Support(next((reason for _, reason in unsupported(nodes)), None))


@functools.lru_cache(maxsize=1)
def _nodes_of(block: Block, *state: int) -> dict[Operator | None, list[OpNode]]:
    """Kept while the `state` of the program and the registry is, so a survey takes linear time."""
    nodes = collections.defaultdict(list)
    for node in linked_graph(Graph(block)).ops:
        nodes[node.source].append(node)
    return nodes


def linked_graph(graph: Graph) -> Graph:
    """Pair the gradient ops of `graph` that JAX is to derive with their forward ops."""
    link_gradients(graph, definitions().__contains__)
    return graph


def unsupported(
    ops: Sequence[OpNode], targets: Iterable[VarNode] = ()
) -> Iterator[tuple[OpNode, str]]:
    """Every op that cannot run, sub-blocks included, with the reason."""
    read = {*targets, *(node for op in ops for node in _used_inputs(op))}
    for op in ops:
        if op.forward and traits_of(op.forward.type).gradient is False:
            yield op, f"{op.forward.type} has no gradient"
        elif reason := _reason(op.forward or op, read):
            yield op, reason
        if op.block is not None:
            yield from unsupported(op.block.ops)


def require_support(ops: Sequence[OpNode], targets: Iterable[VarNode] = ()) -> None:
    """Raise one error that lists everything unsupported."""
    groups = collections.defaultdict(list)
    for op, reason in unsupported(ops, targets):
        groups[op.type, reason].append(op)
    if not groups:
        return
    lines = []
    for (type, reason), group in groups.items():
        first = next((f", first writing {node.name!r}" for node in group[0].writes()), "")
        lines.append(f"  {type} ({len(group)} in all{first}): {reason}")
    raise UnsupportedError("\n".join(["The program has ops that cannot run:", *lines]))


def _used_inputs(op: OpNode) -> Iterator[VarNode]:
    definition = definitions().get(op.type)
    for slot in definition.inputs if definition else ():
        yield from filter(None, op.inputs.get(slot.name, ()))


def _reason(op: OpNode, read: set[VarNode]) -> str | None:
    definition = definitions().get(op.type)
    if (trust := traits_of(op.type).trust) and op.source is not None and not op.source.trusted:
        return (
            f"it {trust}, and comes from a file. If you trust that file, call program.trust() first"
        )
    if definition is not None:
        reason = _slot_reason(definition, op, read) or _attribute_reason(definition, op)
        return reason or _sharing_reason(definition, op.source)
    if REFUSAL in op.attrs:
        return str(op.attrs[REFUSAL])
    if refusal := refusals().get(op.type) or refusals().get(forward_type(op.type) or ""):
        return refusal
    if is_registered(op.type):
        return f"its block has no {forward_type(op.type)} op for it to differentiate"
    return "there is no such op. If it is a custom one, register it with @fluidjax.op"


def _slot_reason(definition: OpDef, op: OpNode, read: set[VarNode]) -> str | None:
    overriding = (slot for slots in definition.overrides.values() for slot in slots)
    known = {slot.name for slot in (*definition.inputs, *overriding)} | definition.ignores
    known |= given_cotangents(op)
    for name, nodes in op.inputs.items():
        if any(nodes) and name not in known and not name.startswith("@"):
            return f"its input {name} is connected, but is not supported"
        attribute = name.removeprefix(ATTRIBUTE)
        if attribute != name and parameter_name(attribute) not in definition.attributes:
            return f"its attribute {attribute} is given as a variable, which is not supported"
    for slot in definition.inputs:
        given = op.inputs.get(slot.name, ())
        if not slot.many and not slot.optional and not any(given):
            return f"its input {slot.name} is not connected"
        if not slot.many and len(given) > 1:
            return f"its input {slot.name} takes one variable, not {len(given)}"
    computed = {node for slot in definition.outputs for node in op.outputs.get(slot.name, ())}
    for name, nodes in op.outputs.items():
        if op.block is None and any(node in read and node not in computed for node in nodes):
            return f"its output {name} is used, but is scratch space that is not computed"
    return None


def _sharing_reason(definition: OpDef, op: Operator | None) -> str | None:
    if op is None or not definition.traits.shares_memory:
        return None
    for later in op.block.ops[op.block.ops.index(op) + 1 :]:
        if shared := set(op.output_arg_names).intersection(later.output_arg_names):
            return (
                f"its outputs share memory in Paddle, and {later.type} writes {min(shared)!r}. "
                "Use the program from before its tensors were fused"
            )
    return None


def _attribute_reason(definition: OpDef, op: OpNode) -> str | None:
    attributes = static_attributes(definition, op.attrs)
    overridden = {name for name, _ in overriding_inputs(definition, op)}
    for name, parameter in definition.attributes.items():
        if name in attributes:
            allowed = allowed_values(definition, name)
            if allowed is not None and attributes[name] not in allowed:
                return f"{name} is {attributes[name]!r}, but must be one of {allowed}"
        elif parameter.default is parameter.empty and name not in INJECTED | overridden:
            return f"it lacks the attribute {name}"
    if (reason := unread_reason(definition, op.attrs)) or definition.supports is None:
        return reason
    given = settings(op.type, op.attrs) | attributes
    taken = inspect.signature(definition.supports).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in taken.values()):
        given = {name: value for name, value in given.items() if name in taken}
    return definition.supports(**given)
