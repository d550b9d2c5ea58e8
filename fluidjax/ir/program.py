"""Program, Block, Operator and Variable: an editable view of a ProgramDesc that loses nothing."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from fluidjax.errors import FluidError
from fluidjax.formats import attributes
from fluidjax.formats import framework_pb2 as pb
from fluidjax.formats.kinds import Kind
from fluidjax.formats.models import SavedModel
from fluidjax.formats.programs import parse_program
from fluidjax.formats.variable_info import VariableInfo
from fluidjax.ir.releases import infer_release
from fluidjax.ops.versions import FLUID
from fluidjax.values.dtypes import DTYPES

EMPTY = "@EMPTY@"
GRAD = "@GRAD"

Slots = Mapping[str, Sequence[str]]


def dtype_code(dtype: Any) -> int:
    for code, candidate in DTYPES.items():
        if np.dtype(candidate) == np.dtype(dtype):
            return code
    raise FluidError(f"Fluid has no element type {np.dtype(dtype)}")


class Variable:
    """A name declared in a block, with what it is said to hold."""

    def __init__(self, block: Block, proto: pb.VarDesc) -> None:
        self.block, self.proto = block, proto

    @property
    def name(self) -> str:
        return self.proto.name

    @property
    def kind(self) -> int:
        return self.proto.type.type

    @property
    def persistable(self) -> bool:
        return self.proto.persistable

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        self.proto.persistable = bool(persistable)
        self.block.program.touch()

    @property
    def holds_data(self) -> bool:
        """Whether this is a tensor or sparse rows, rather than plumbing such as the feed list."""
        return self.kind in (Kind.LOD_TENSOR, Kind.SELECTED_ROWS)

    @property
    def _levelled(self) -> pb.LoDTensorDesc:
        type = self.proto.type
        return type.tensor_array if self.kind == Kind.LOD_TENSOR_ARRAY else type.lod_tensor

    @property
    def _tensor(self) -> pb.TensorDesc:
        sparse = self.kind == Kind.SELECTED_ROWS
        return self.proto.type.selected_rows if sparse else self._levelled.tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """The declared dimensions, -1 where one varies."""
        return tuple(self._tensor.dims)

    @property
    def numpy_dtype(self) -> np.dtype[Any] | None:
        known = self._tensor.HasField("data_type") and self._tensor.data_type in DTYPES
        return np.dtype(DTYPES[self._tensor.data_type]) if known else None

    @property
    def lod_level(self) -> int:
        return self._levelled.lod_level

    def describe(
        self,
        *,
        kind: int | None = None,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        lod_level: int | None = None,
    ) -> None:
        """Change what the variable is said to hold. What is not given stays."""
        shape = self.shape if shape is None else shape
        dtype = self.numpy_dtype if dtype is None else dtype
        lod_level = self.lod_level if lod_level is None else lod_level
        self.proto.type.CopyFrom(pb.VarType(type=self.kind if kind is None else kind))
        if self.holds_data or self.kind == Kind.LOD_TENSOR_ARRAY:
            self._tensor.data_type = dtype_code(np.float32 if dtype is None else dtype)
            self._tensor.dims.extend(shape)
            if lod_level and self.kind != Kind.SELECTED_ROWS:
                self._levelled.lod_level = lod_level
        self.block.program.touch()

    def __repr__(self) -> str:
        return f"Variable({self.name!r}, {self.numpy_dtype}, shape={list(self.shape)})"


class Operator:
    """One step of a block. Change its `inputs`, `outputs` and `attrs` through the setters."""

    def __init__(self, block: Block, proto: pb.OpDesc) -> None:
        self.block, self.proto = block, proto
        self.inputs: Slots = _read_slots(proto.inputs)
        self.outputs: Slots = _read_slots(proto.outputs)
        self._attrs = {attr.name: attributes.decode(attr) for attr in proto.attrs}
        # Whether it was put together in this process, rather than parsed whole from a message.
        self.trusted = not (proto.inputs or proto.outputs or proto.attrs)

    @property
    def type(self) -> str:
        return self.proto.type

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self._attrs

    @property
    def input_arg_names(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names]

    @property
    def output_arg_names(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]

    def attr_type(self, name: str) -> int | None:
        return next((attr.type for attr in self.proto.attrs if attr.name == name), None)

    def set_attr(self, name: str, value: Any, type: int | None = None) -> None:
        """Set an attribute. One that exists keeps its type unless another is given."""
        type = self.attr_type(name) if type is None and name in self._attrs else type
        if isinstance(value, Block):
            value, type = value.idx, attributes.AttrType.BLOCK
        attr = attributes.encode(name, value, type)
        self.remove_attr(name)
        self.proto.attrs.append(attr)
        self._attrs[name] = attributes.decode(attr)

    def remove_attr(self, name: str) -> None:
        if name in self._attrs:
            del self._attrs[name]
            del self.proto.attrs[[attr.name for attr in self.proto.attrs].index(name)]
        self.block.program.touch()

    def set_slots(self, inputs: Slots | None = None, outputs: Slots | None = None) -> None:
        """Replace all inputs, all outputs, or both."""
        for messages, slots in (self.proto.inputs, inputs), (self.proto.outputs, outputs):
            if slots is not None:
                del messages[:]
                messages.extend(pb.Slot(parameter=s, arguments=slots[s]) for s in sorted(slots))
        self.inputs, self.outputs = _read_slots(self.proto.inputs), _read_slots(self.proto.outputs)
        self.block.program.touch()

    def __repr__(self) -> str:
        return f"{self.type}({format_slots(self.inputs)}) -> {format_slots(self.outputs)}"


def _read_slots(messages: Sequence[pb.Slot]) -> Slots:
    return {slot.parameter: tuple(slot.arguments) for slot in messages}


def format_slots(slots: Slots) -> str:
    return ", ".join(f"{slot}={' '.join(names)}" for slot, names in slots.items() if names)


class Block:
    """Variables, and ops in the order in which they run."""

    # The Fluid facade substitutes richer classes.
    variable_class: ClassVar[type[Variable]] = Variable
    operator_class: ClassVar[type[Operator]] = Operator

    def __init__(self, program: Program, proto: pb.BlockDesc) -> None:
        self.program = program
        self.idx, self.parent_idx = proto.idx, proto.parent_idx
        self.forward_block_idx = proto.forward_block_idx
        self.vars = {v.name: self.variable_class(self, v) for v in proto.vars}
        self.ops = [self.operator_class(self, op) for op in proto.ops]

    def find_var(self, name: str) -> Variable | None:
        """The variable that `name` means here: this block's, or an enclosing block's."""
        if name in self.vars:
            return self.vars[name]
        blocks = self.program.blocks
        if (
            0 <= self.forward_block_idx < len(blocks)
            and name in blocks[self.forward_block_idx].vars
        ):
            return blocks[self.forward_block_idx].vars[name]
        return blocks[self.parent_idx].find_var(name) if self.idx and self.parent_idx >= 0 else None

    def add_var(
        self,
        name: str,
        shape: Sequence[int] = (),
        dtype: Any = np.float32,
        *,
        kind: int = Kind.LOD_TENSOR,
        lod_level: int = 0,
        persistable: bool = False,
    ) -> Variable:
        variable = self.variable_class(self, pb.VarDesc(name=name, persistable=persistable))
        variable.describe(kind=kind, shape=shape, dtype=dtype, lod_level=lod_level)
        self.vars[name] = variable
        return variable

    def remove_var(self, name: str) -> None:
        del self.vars[name]
        self.program.touch()

    def add_op(
        self,
        type: str,
        inputs: Slots,
        outputs: Slots,
        attrs: Mapping[str, Any] | None = None,
        *,
        index: int | None = None,
    ) -> Operator:
        """Insert an op at `index`, or append it."""
        op = self.operator_class(self, pb.OpDesc(type=type))
        op.set_slots(inputs, outputs)
        for name, value in (attrs or {}).items():
            op.set_attr(name, value)
        self.ops.insert(len(self.ops) if index is None else index, op)
        return op

    def add_copy(self, op: Operator) -> Operator:
        """Append a copy of an op, which may be of another block or of none."""
        self.ops.append(self.operator_class(self, copy.deepcopy(op.proto)))
        self.ops[-1].trusted = op.trusted
        self.program.touch()
        return self.ops[-1]

    def remove_op(self, index: int) -> None:
        del self.ops[index]
        self.program.touch()

    def to_proto(self) -> pb.BlockDesc:
        proto = pb.BlockDesc(idx=self.idx, parent_idx=self.parent_idx)
        proto.vars.extend(variable.proto for variable in self.vars.values())
        proto.ops.extend(op.proto for op in self.ops)
        if self.forward_block_idx != -1:
            proto.forward_block_idx = self.forward_block_idx
        return proto


class Program:
    """Blocks, of which the first runs and the others belong to control-flow ops."""

    block_class: ClassVar[type[Block]] = Block

    def __init__(self, proto: pb.ProgramDesc | None = None) -> None:
        if proto is None:
            blocks = [pb.BlockDesc(idx=0, parent_idx=-1)]
            proto = pb.ProgramDesc(blocks=blocks, version=pb.Version(version=FLUID))
        self.revision = 0
        self.random_seed = 0
        self.variable_info: VariableInfo | None = None
        # They describe the model as it was saved, so a copy, which may be edited, has none.
        self.companions: Mapping[str, bytes] = {}
        self.blocks = [self.block_class(self, block) for block in copy.deepcopy(proto).blocks]
        self._header = copy.deepcopy(proto)
        del self._header.blocks[:]
        self._unstamped_version = 0 if self.saved_version else infer_release(proto)

    @classmethod
    def parse_from_string(cls, binary_str: bytes) -> Self:
        return cls(parse_program(binary_str))

    @classmethod
    def of(cls, saved: SavedModel) -> Self:
        """The program of a saved model, which remembers what of it is frozen."""
        program = cls(saved.desc)
        program.variable_info, program.companions = saved.info, saved.companions
        return program

    def to_proto(self) -> pb.ProgramDesc:
        proto = copy.deepcopy(self._header)
        proto.blocks.extend(block.to_proto() for block in self.blocks)
        return proto

    def serialize_to_string(self) -> bytes:
        return self.to_proto().SerializeToString()

    def copy(self) -> Self:
        program = type(self)(self.to_proto())
        program.random_seed, program.variable_info = self.random_seed, self.variable_info
        program._unstamped_version = self._unstamped_version
        for block, new in zip(self.blocks, program.blocks, strict=True):
            for op, copied in zip(block.ops, new.ops, strict=True):
                copied.trusted = op.trusted
        return program

    def trust(self) -> Self:
        """Allow the ops that came from a file to read and write files, and to call Python."""
        for block in self.blocks:
            for op in block.ops:
                op.trusted = True
        self.touch()
        return self

    def touch(self) -> None:
        """Note an edit, so that nothing compiled from the earlier program is used again."""
        self.revision += 1

    def global_block(self) -> Block:
        return self.blocks[0]

    def add_block(self, parent_idx: int) -> Block:
        block = self.block_class(self, pb.BlockDesc(idx=len(self.blocks), parent_idx=parent_idx))
        self.blocks.append(block)
        self.touch()
        return block

    def list_vars(self) -> Iterator[Variable]:
        return (variable for block in self.blocks for variable in block.vars.values())

    @property
    def saved_version(self) -> int:
        """The version written in the program, as 1008005 for 1.8.5; 0 if there is none."""
        return self._header.version.version

    @property
    def paddle_version(self) -> int:
        """The version whose behaviour the program expects."""
        return self.saved_version or self._unstamped_version

    @property
    def feed_names(self) -> list[str]:
        """The variables that the program's feed ops fill, in column order."""
        return [op.output_arg_names[0] for op in self._columns("feed") if op.output_arg_names]

    @property
    def fetch_names(self) -> list[str]:
        return [op.input_arg_names[0] for op in self._columns("fetch") if op.input_arg_names]

    def _columns(self, type: str) -> list[Operator]:
        ops = [op for op in self.global_block().ops if op.type == type]
        return sorted(ops, key=lambda op: op.attrs.get("col", 0))

    def set_interface(self, feeds: Sequence[str], fetches: Sequence[str]) -> None:
        """Replace the feed and fetch ops, as a saved inference model needs them."""
        block = self.global_block()
        block.ops = [op for op in block.ops if op.type not in ("feed", "fetch")]
        block.add_var("feed", kind=Kind.FEED_MINIBATCH, persistable=True)
        block.add_var("fetch", kind=Kind.FETCH_LIST, persistable=True)
        for col, name in enumerate(feeds):
            block.add_op("feed", {"X": ["feed"]}, {"Out": [name]}, {"col": col}, index=0)
        for col, name in enumerate(fetches):
            block.add_op("fetch", {"X": [name]}, {"Out": ["fetch"]}, {"col": col})
