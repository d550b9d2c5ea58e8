"""`.desc`: in Fluid the C++ object behind a Python one, here a second spelling of its methods."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from fluidjax import ir
from fluidjax.fluid.framework import enums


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


@dataclasses.dataclass(frozen=True)
class ProgramDesc:
    _program: ir.Program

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
