"""`.desc`: in Fluid the C++ object behind a Python one, here a second spelling of its methods."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from fluidjax import ir
from fluidjax.bridge.shapes import infer_shapes
from fluidjax.fluid.framework import enums
from fluidjax.formats.programs import parse_program


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name


class VarDesc:
    VarType = enums.VarType

    def __init__(self, variable: ir.Variable) -> None:
        self._variable = variable

    def name(self) -> str:
        return self._variable.name

    def type(self) -> enums.VarType:
        return enums.VarType(self._variable.kind)

    def shape(self) -> list[int]:
        return list(self._variable.shape)

    def dtype(self) -> enums.VarType:
        return enums.VarType(self._variable._tensor.data_type)

    get_shape = shape

    def shapes(self) -> list[list[int]]:
        """Of a reader: the shape of each field."""
        return [list(x.tensor.dims) for x in self._variable.proto.type.reader.lod_tensor]

    def dtypes(self) -> list[enums.VarType]:
        fields = self._variable.proto.type.reader.lod_tensor
        return [enums.VarType(x.tensor.data_type) for x in fields]

    def lod_levels(self) -> list[int]:
        return [x.lod_level for x in self._variable.proto.type.reader.lod_tensor]

    def lod_level(self) -> int:
        return self._variable.lod_level

    def persistable(self) -> bool:
        return self._variable.persistable

    def need_check_feed(self) -> bool:
        return self._variable.proto.need_check_feed

    def set_name(self, name: str | bytes) -> None:
        self._variable.name = _text(name)  # type: ignore[misc]

    def set_type(self, type: int) -> None:
        self._variable.describe(kind=int(type))

    def set_shape(self, shape: Sequence[int]) -> None:
        self._variable.describe(shape=shape)

    def set_dtype(self, dtype: Any) -> None:
        self._variable.describe(dtype=enums.numpy_dtype(dtype))

    def set_lod_level(self, lod_level: int) -> None:
        self._variable.describe(lod_level=lod_level)

    def set_persistable(self, persistable: bool) -> None:
        self._variable.persistable = persistable

    def set_need_check_feed(self, need_check_feed: bool) -> None:
        self._variable.proto.need_check_feed = need_check_feed
        self._variable.block.program.touch()

    def serialize_to_string(self) -> bytes:
        return self._variable.proto.SerializeToString()


@dataclasses.dataclass(frozen=True)
class OpDesc:
    _op: ir.Operator

    def __getattr__(self, name: str) -> Any:
        """What is a method or a property of the operator is a method here."""
        if name == "_op":
            raise AttributeError(name)
        member = getattr(self._op, name)
        return member if callable(member) else lambda: member

    def block(self) -> BlockDesc:
        return BlockDesc(self._op.block)

    def inputs(self) -> dict[str, list[str]]:
        return {slot: list(names) for slot, names in self._op.inputs.items()}

    def outputs(self) -> dict[str, list[str]]:
        return {slot: list(names) for slot, names in self._op.outputs.items()}

    def attr_type(self, name: str) -> int | None:
        return self._op.attr_type(name)

    def set_block_attr(self, name: str, block: BlockDesc) -> None:
        self._op.set_attr(name, block._block)

    def copy_from(self, other: OpDesc) -> None:
        self._op.proto.CopyFrom(other._op.proto)
        ir.Operator.__init__(self._op, self._op.block, self._op.proto)
        self._op.trusted = other._op.trusted
        self._op.block.program.touch()

    def infer_shape(self, block: BlockDesc) -> None:
        """Declare the outputs anew, from the inputs as they are now."""
        infer_shapes(self._op)

    infer_var_type = infer_shape

    def check_attrs(self) -> None:
        """Nothing to do: an attribute that is not set has its default when the op runs."""

    def set_type(self, type: str) -> None:
        self._op.proto.type = type
        self._op.block.program.touch()

    def set_input(self, slot: str, names: Sequence[str]) -> None:
        self._op.set_slots(inputs={**self._op.inputs, slot: names})

    def set_output(self, slot: str, names: Sequence[str]) -> None:
        self._op.set_slots(outputs={**self._op.outputs, slot: names})

    def set_is_target(self, is_target: bool) -> None:
        self._op.proto.is_target = is_target

    def serialize_to_string(self) -> bytes:
        return self._op.proto.SerializeToString()


@dataclasses.dataclass(frozen=True)
class BlockDesc:
    _block: ir.Block

    @property
    def id(self) -> int:
        return self._block.idx

    @property
    def parent(self) -> int:
        return self._block.parent_idx

    def op_size(self) -> int:
        return len(self._block.ops)

    def op(self, index: int) -> OpDesc:
        return OpDesc(self._block.ops[index])

    def get_forward_block_idx(self) -> int:
        return self._block.forward_block_idx

    def _insert_op(self, index: int) -> OpDesc:
        """An empty op, to be filled in through its setters."""
        return OpDesc(self._block.add_op("", {}, {}, index=index))

    def append_op(self) -> OpDesc:
        return self._insert_op(self.op_size())

    def _prepend_op(self) -> OpDesc:
        return self._insert_op(0)

    def _remove_var(self, name: str | bytes) -> None:
        self._block.remove_var(_text(name))

    def _rename_var(self, name: str | bytes, new_name: str | bytes) -> None:
        self.var(name).set_name(new_name)

    def has_var_recursive(self, name: str | bytes) -> bool:
        return self.find_var_recursive(name) is not None

    def _remove_op(self, start: int, end: int) -> None:
        del self._block.ops[start:end]
        self._block.program.touch()

    def all_vars(self) -> list[VarDesc]:
        return list(map(VarDesc, self._block.vars.values()))

    def has_var(self, name: str | bytes) -> bool:
        return _text(name) in self._block.vars

    def find_var(self, name: str | bytes) -> VarDesc | None:
        return self.var(name) if self.has_var(name) else None

    def find_var_recursive(self, name: str | bytes) -> VarDesc | None:
        variable = self._block.find_var(_text(name))
        return None if variable is None else VarDesc(variable)

    def var(self, name: str | bytes) -> VarDesc:
        """The variable of that name, made if need be."""
        block, name = self._block, _text(name)
        return VarDesc(block.vars.get(name) or block.add_var(name))

    def serialize_to_string(self) -> bytes:
        return self._block.to_proto().SerializeToString()


class ProgramDesc:
    """That of a program; or a new one, from nothing, from bytes or from another."""

    program_class: ClassVar[Callable[..., ir.Program]]  # set by its module, which imports this one

    def __init__(self, source: ir.Program | ProgramDesc | bytes | None = None) -> None:
        if isinstance(source, ProgramDesc):
            source = source._program.copy()
        elif not isinstance(source, ir.Program):
            source = ProgramDesc.program_class(None if source is None else parse_program(source))
        self._program: ir.Program = source

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProgramDesc) and other._program is self._program

    def __hash__(self) -> int:
        return hash(self._program)

    def append_block(self, parent: BlockDesc) -> BlockDesc:
        return BlockDesc(self._program.add_block(parent.id))

    def get_feed_target_names(self) -> list[str]:
        return self._program.feed_names

    def get_fetch_target_names(self) -> list[str]:
        return self._program.fetch_names

    def _set_version(self, version: int | None = None) -> None:
        """A program is stamped when it is made, so only another version changes it."""
        if version is not None:
            self._program._header.version.version = version
            self._program.touch()

    def num_blocks(self) -> int:
        return len(self._program.blocks)

    def block(self, index: int) -> BlockDesc:
        return BlockDesc(self._program.blocks[index])

    def flush(self) -> None:
        """Nothing to do: there is one copy of the program."""

    def _version(self) -> int:
        return self._program.saved_version

    def serialize_to_string(self) -> bytes:
        return self._program.serialize_to_string()
