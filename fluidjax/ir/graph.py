"""A block as a graph in static single assignment form: every write makes a new variable node."""

from __future__ import annotations

import collections
import copy
import dataclasses
import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from fluidjax.errors import FluidError
from fluidjax.formats import framework_pb2 as pb
from fluidjax.formats.attributes import AttrType
from fluidjax.formats.kinds import Kind
from fluidjax.ir.program import EMPTY, Block, Operator, Program, Variable, format_slots
from fluidjax.ops.registry import OpDef, forward_type, parameter_name, traits_of

# Slots that make explicit what Fluid leaves to its scopes. They all start with "@".
READS = "@Reads"  # what a sub-block reads or may overwrite outside itself
WRITES = "@Writes"  # what it writes there
PREVIOUS = "@Previous"  # what an output held, for an op that updates it in place
OVERWRITTEN = "@Overwritten"  # an input that the op updates without listing it as an output
ATTRIBUTE = "@Attribute:"  # an attribute given as a variable


@dataclasses.dataclass(eq=False)
class VarNode:
    """One value of a variable. Version 0 is the one that it has before the block runs."""

    name: str
    version: int = 0
    variable: Variable | None = dataclasses.field(default=None, repr=False)
    producer: OpNode | None = dataclasses.field(default=None, repr=False)
    # In a block that is differentiated as a whole: the range that its gradient is clipped to.
    gradient_range: tuple[float, float] | None = dataclasses.field(default=None, repr=False)

    @property
    def persistable(self) -> bool:
        return self.variable is not None and self.variable.persistable

    @property
    def is_float32(self) -> bool:
        return self.variable is not None and self.variable.numpy_dtype == "float32"

    @property
    def is_array(self) -> bool:
        """Whether this is a tensor array, which is empty rather than missing until written."""
        return self.variable is not None and self.variable.kind == Kind.LOD_TENSOR_ARRAY


# None stands for `@EMPTY@`.
NodeSlots: TypeAlias = dict[str, list[VarNode | None]]


@dataclasses.dataclass(eq=False, repr=False)
class OpNode:
    """One op.

    Attributes:
        index: Its position in its block, which also selects its random stream.
        source: The operator that it was made from, if any.
        block: The graph of its sub-block, if any.
        forward: For a gradient op that has been linked, the op that it differentiates.
        waits: Hazards: empty variables that order it after ops whose values it overwrites.
        outer_depth: For a copy of an op that ran in an enclosing block, how many blocks out.
    """

    type: str
    inputs: NodeSlots
    outputs: NodeSlots
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict)
    index: int = 0
    source: Operator | None = None
    block: Graph | None = None
    forward: OpNode | None = None
    waits: list[VarNode] = dataclasses.field(default_factory=list)
    outer_depth: int = 0

    def __post_init__(self) -> None:
        for output in self.writes():
            output.producer = self

    def reads(self) -> Iterator[VarNode]:
        return _nodes(self.inputs)

    def writes(self) -> Iterator[VarNode]:
        return _nodes(self.outputs)

    def on(self, inputs: NodeSlots, **changes: Any) -> OpNode:
        """The same op on other inputs, with outputs of its own."""
        outputs = {slot: list(map(copy.copy, nodes)) for slot, nodes in self.outputs.items()}
        return dataclasses.replace(self, inputs=inputs, outputs=outputs, waits=[], **changes)

    def __repr__(self) -> str:
        inputs, outputs = format_slots(names(self.inputs)), format_slots(names(self.outputs))
        return f"{self.type}({inputs}) -> {outputs}"


def _nodes(slots: NodeSlots) -> Iterator[VarNode]:
    return (node for nodes in slots.values() for node in nodes if node is not None)


def names(slots: NodeSlots) -> dict[str, list[str]]:
    """The slots that Fluid knows, as it writes them."""
    return {
        slot: [node.name if node else EMPTY for node in nodes]
        for slot, nodes in slots.items()
        if not slot.startswith("@")
    }


class Graph:
    """Op nodes and variable nodes, in alternation.

    Attributes:
        ops: The op nodes, in an order in which they can run.
        initial: For each name read before it is written, its version 0.
        latest: For each name, its last version. A name that no op mentions is a lone node.
    """

    def __init__(self, block: Block) -> None:
        self.block = block
        self.paddle_version = block.program.paddle_version
        self.ops: list[OpNode] = []
        self.initial: dict[str, VarNode] = {}
        self.latest: dict[str, VarNode] = {}
        self._attributes: dict[str, Any] = {}
        for index, op in enumerate(block.ops):
            if op.type not in ("feed", "fetch"):
                self.ops.append(self._convert(op, index))
        for name, variable in block.vars.items():
            self.latest.setdefault(name, VarNode(name, 0, variable))
        self._add_hazards()

    def _read(self, name: str) -> VarNode | None:
        if name == EMPTY:
            return None
        if name not in self.latest:
            self.initial[name] = self.latest[name] = VarNode(name, 0, self.block.find_var(name))
        return self.latest[name]

    def _write(self, name: str) -> VarNode:
        version = self.latest[name].version + 1 if name in self.latest else 1
        self.latest[name] = VarNode(name, version, self.block.find_var(name))
        return self.latest[name]

    def _convert(self, op: Operator, index: int) -> OpNode:
        inputs, outputs, attrs = dict(op.inputs), dict(op.outputs), dict(op.attrs)
        block = None
        for attr in op.proto.attrs:
            if attr.type in (AttrType.VAR, AttrType.VARS):
                value = attrs.pop(attr.name)
                inputs[ATTRIBUTE + attr.name] = value if attr.type == AttrType.VARS else [value]
            elif attr.type == AttrType.BLOCK and attr.name == "sub_block":
                block = Graph(self.block.program.blocks[attr.block_idx])
                inputs[READS], outputs[WRITES] = block.captures()
        traits = traits_of(op.type)
        if traits.reads_output:
            inputs[PREVIOUS] = outputs.get(traits.reads_output, [])
        if traits.overwrites:
            outputs[OVERWRITTEN] = inputs.get(traits.overwrites, [])
        for slot in traits_of(forward_type(op.type) or op.type).unchanged.split():
            outputs.pop(slot, None)
        read = {slot: [self._read(name) for name in names] for slot, names in inputs.items()}
        mentioned = dict.fromkeys(name for names in outputs.values() for name in names)
        new = {name: self._write(name) for name in mentioned if name != EMPTY}
        written = {slot: [new.get(name) for name in names] for slot, names in outputs.items()}
        return OpNode(op.type, read, written, attrs, index, op, block)

    def captures(self) -> tuple[list[str], list[str]]:
        """The outer names that this sub-block reads or writes, and those that it writes."""
        outer = [
            node
            for name, node in self.latest.items()
            if (node.producer or name in self.initial)
            and (name not in self.block.vars or node.persistable)
        ]
        return [node.name for node in outer], [node.name for node in outer if node.producer]

    def _add_hazards(self) -> None:
        writer: dict[str, OpNode] = {}
        readers: dict[str, list[OpNode]] = collections.defaultdict(list)
        count = 0
        for op in self.ops:
            for node in op.reads():
                readers[node.name].append(op)
            ordered = {op, *(node.producer for node in op.reads())}
            for node in op.writes():
                for earlier in [writer.get(node.name), *readers.pop(node.name, ())]:
                    if earlier is not None and earlier not in ordered:
                        ordered.add(earlier)
                        op.waits.append(VarNode(f"__control_var@{count}", producer=earlier))
                        count += 1
                writer[node.name] = op

    def variables(self) -> list[VarNode]:
        """Every variable node, hazards and lone nodes included."""
        used = (node for op in self.ops for node in (*op.reads(), *op.waits, *op.writes()))
        lone = (node for node in self.latest.values() if node.producer is None)
        return list(dict.fromkeys([*used, *lone]))

    def walk(self) -> Iterator[OpNode]:
        """The ops of this graph and of all the sub-blocks below it."""
        for op in self.ops:
            yield op
            if op.block is not None:
                yield from op.block.walk()

    def has(self, name: str) -> bool:
        return name in self._attributes

    def get(self, name: str) -> Any:
        """A named attribute, through which passes talk to each other."""
        if name not in self._attributes:
            raise FluidError(f"the graph has no attribute {name!r}")
        return self._attributes[name]

    def set(self, name: str, value: Any) -> None:
        if name in self._attributes:
            raise FluidError(f"the graph's attribute {name!r} is already set; erase it first")
        self._attributes[name] = value

    def erase(self, name: str) -> Any:
        """Remove an attribute, and hand back its value."""
        value = self.get(name)
        del self._attributes[name]
        return value

    def check(self) -> None:
        """Raise unless each value has one producer and every op can eventually run."""
        for op in self.ops:
            for node in op.writes():
                if node.producer is not op:
                    raise FluidError(f"{node.name!r} is written by both {op} and {node.producer}")
        self.sorted_ops()

    def sorted_ops(self) -> list[OpNode]:
        """The ops in an order that respects values and hazards, as close to `ops` as can be."""
        position = {op: index for index, op in enumerate(self.ops)}
        followers: dict[OpNode, list[OpNode]] = collections.defaultdict(list)
        waiting: dict[OpNode, int] = {}
        for op in self.ops:
            before = {n.producer for n in (*op.reads(), *op.waits) if n.producer in position}
            waiting[op] = len(before)
            for producer in filter(None, before):
                followers[producer].append(op)
        ready, order = [position[op] for op in self.ops if not waiting[op]], []
        while ready:
            order.append(self.ops[heapq.heappop(ready)])
            for follower in followers[order[-1]]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, position[follower])
        if stuck := [op for op in self.ops if waiting[op]]:
            raise FluidError(f"the graph has a cycle: {stuck[0]} can never run")
        return order

    def to_program(self) -> Program:
        """A program whose first block holds this graph's ops, and the variables that they use."""
        program = self.block.program.copy()
        block = program.global_block()
        block.ops = []
        for op in self.sorted_ops():
            block.ops.append(block.operator_class(block, _op_proto(op)))
            block.ops[-1].trusted = op.source is None or op.source.trusted
        for node in (node for op in self.ops for node in (*op.reads(), *op.writes())):
            if node.name not in block.vars:
                block.add_var(node.name)
        return program


def _op_proto(node: OpNode) -> pb.OpDesc:
    proto = pb.OpDesc()
    if node.source is not None:
        proto.CopyFrom(node.source.proto)
    proto.type = node.type
    op = Operator(Program().global_block(), proto)
    op.set_slots(names(node.inputs), {**op.outputs, **names(node.outputs)})
    for name, value in node.attrs.items():
        if name not in op.attrs or op.attrs[name] != value:
            op.set_attr(name, value)
    return proto


def consumers(ops: Iterable[OpNode]) -> Mapping[VarNode, Sequence[OpNode]]:
    """For each value, the ops that read it."""
    readers = collections.defaultdict(list)
    for op in ops:
        for node in dict.fromkeys(op.reads()):
            readers[node].append(op)
    return readers


def free_variables(ops: Sequence[OpNode]) -> list[VarNode]:
    """The values that `ops` read but do not write."""
    written = {node for op in ops for node in op.writes()}
    return list(dict.fromkeys(node for op in ops for node in op.reads() if node not in written))


def overriding_inputs(definition: OpDef, node: OpNode) -> Iterator[tuple[str, list[VarNode]]]:
    """For each attribute that inputs replace, those inputs: a tensor list, or one tensor."""
    for slot, nodes in node.inputs.items():
        name = parameter_name(slot.removeprefix(ATTRIBUTE))
        if slot.startswith(ATTRIBUTE) and name in definition.attributes:
            yield name, list(filter(None, nodes))
    for name, slots in definition.overrides.items():
        connected = (list(filter(None, node.inputs.get(slot.name, ()))) for slot in slots)
        if nodes_given := next(filter(None, connected), None):
            yield name, nodes_given
